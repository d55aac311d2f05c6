package topology

import (
	"context"
	"strconv"
	"strings"

	"github.com/redis/go-redis/v9"
)

// Info is the fields of an INFO reply.
type Info map[string]string

// ReadInfo returns sections of a node's INFO, in one round trip. The section "default" is the usual ones.
func ReadInfo(ctx context.Context, node redis.Cmdable, sections ...string) (Info, error) {
	text, err := InfoText(ctx, node, sections...)
	return ParseInfo(text), err
}

// InfoText is ReadInfo for a caller that wants the server's own text.
func InfoText(ctx context.Context, node redis.Cmdable, sections ...string) (string, error) {
	pipe := node.Pipeline()
	for _, section := range sections { // one a command, as Redis 6.2 wants
		pipe.Info(ctx, section)
	}
	replies, err := pipe.Exec(ctx)
	var text strings.Builder
	for _, reply := range replies {
		text.WriteString(reply.(*redis.StringCmd).Val())
	}
	return text.String(), err
}

// ParseInfo reads the text of an INFO reply.
func ParseInfo(text string) Info {
	info := Info{}
	for line := range strings.Lines(text) {
		if name, value, ok := strings.Cut(strings.TrimSpace(line), ":"); ok {
			info[name] = value
		}
	}
	return info
}

// Keys returns the number of keys in each database that has any, from the section "keyspace".
func (i Info) Keys() map[int]int64 {
	keys := map[int]int64{}
	for name := range i {
		number, ok := strings.CutPrefix(name, "db")
		if db, err := strconv.Atoi(number); ok && err == nil {
			keys[db] = i.Pairs(name).Int("keys")
		}
	}
	return keys
}

// Server names the product and its version, such as "Redis 7.4.7", from the section "server".
func (i Info) Server() string {
	switch {
	case i["valkey_version"] != "": // it also claims to be Redis 7.2.4
		return "Valkey " + i["valkey_version"]
	case i["redis_version"] != "":
		return "Redis " + i["redis_version"]
	}
	return ""
}

// Int returns a numeric field, or 0 if the server does not give it.
func (i Info) Int(name string) int64 {
	n, _ := strconv.ParseInt(i[name], 10, 64)
	return n
}

// Pairs returns a field of the form a=1,b=2, such as db0 or slave0.
func (i Info) Pairs(name string) Info {
	pairs := Info{}
	for pair := range strings.SplitSeq(i[name], ",") {
		if key, value, ok := strings.Cut(pair, "="); ok {
			pairs[key] = value
		}
	}
	return pairs
}

// Replicas returns the fields of each replica in a primary's INFO replication.
func (i Info) Replicas() (replicas []Info) {
	for n := 0; i["slave"+strconv.Itoa(n)] != ""; n++ {
		replicas = append(replicas, i.Pairs("slave"+strconv.Itoa(n)))
	}
	return replicas
}

// ReplicasAt counts the replicas in a primary's INFO replication that have reached an offset, and those that follow
// it and have not. Tools that follow by SYNC report no offset or port, and count as neither; nor do replicas in a full copy.
func (i Info) ReplicasAt(offset int64) (current, lagging int) {
	for _, replica := range i.Replicas() {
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
