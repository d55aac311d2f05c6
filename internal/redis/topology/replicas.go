package topology

import "strconv"

// Replicas returns the fields of each replica in a primary's INFO replication.
func (info Info) Replicas() (replicas []Info) {
	for i := 0; info["slave"+strconv.Itoa(i)] != ""; i++ {
		replicas = append(replicas, info.Pairs("slave"+strconv.Itoa(i)))
	}
	return replicas
}

// ReplicasAt counts the replicas in a primary's INFO replication that have reached an offset, and those that follow
// it and have not. Tools that follow by SYNC report no offset or port, and count as neither; nor do replicas in a full copy.
func (info Info) ReplicasAt(offset int64) (current, lagging int) {
	for _, replica := range info.Replicas() {
		switch reached := replica.Int("offset"); {
		case replica["state"] != "online":
		case reached >= offset:
			current++
		case reached > 0 || replica.Int("port") > 0: // one that has just synced has reported no offset yet
			lagging++
		}
	}
	return current, lagging
}
