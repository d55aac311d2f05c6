package topology_test

import (
	"testing"

	"github.com/keytamer-dev/keytamer/internal/redis/topology"
)

func TestAReplicaThatHasReportedNoOffsetYetIsLagging(t *testing.T) {
	info := topology.Info{
		"connected_slaves": "3",
		"slave0":           "ip=127.0.0.1,port=7001,state=online,offset=500,lag=0",
		"slave1":           "ip=127.0.0.1,port=7002,state=online,offset=0,lag=0",
		"slave2":           "ip=127.0.0.1,port=0,state=online,offset=0,lag=9", // a tool
	}
	if current, lagging := info.ReplicasAt(500); current != 1 || lagging != 1 {
		t.Errorf("ReplicasAt(500)=%d, %d, want 1, 1", current, lagging)
	}
}
