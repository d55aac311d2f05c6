package hook

import (
	"context"
	"errors"
	"reflect"

	"github.com/redis/go-redis/v9"
)

var (
	errFullDuplex = errors.New("the client has a full-duplex autopipeline, which sends commands before a hook sees them; attach keytamer before creating it")
	errOwnPool    = errors.New("this version of go-redis could send commands before a hook sees them; set PipelinePoolSize to -1")
)

// forbidFullDuplex makes sure that the hook sees each command of a client before it is sent.
//
// A full-duplex autopipeline sends first, and any caller may ask for one at any time. It needs the separate
// pool for pipelines. Without that pool go-redis gives the caller a half-duplex one, which obeys hooks.
func forbidFullDuplex(ctx context.Context, rdb redis.UniversalClient) error {
	// go-redis returns the autopipeline that it has, whatever the options, and with these it makes no other.
	invalid := &redis.AutoPipelineOptions{MaxBatchBytes: -1}
	for _, existing := range []func(*redis.AutoPipelineOptions) (*redis.AutoPipeliner, error){rdb.AutoPipelineWithOptions, rdb.AsyncAutoPipelineWithOptions} {
		if auto, err := existing(invalid); err == nil && auto.Config().FullDuplex {
			return errFullDuplex
		}
	}
	cluster, ok := rdb.(*redis.ClusterClient)
	if !ok {
		return dropPipelinePool(rdb.(*redis.Client))
	}
	cluster.Options().PipelinePoolSize = -1
	// Nodes that were found earlier have the pool, and an application can reach them by ForEachMaster.
	err := cluster.ForEachShard(ctx, func(_ context.Context, node *redis.Client) error { return dropPipelinePool(node) })
	if errors.Is(err, errOwnPool) {
		return err
	}
	return nil // the cluster need not be up yet
}

// dropPipelinePool leaves a client as PipelinePoolSize -1 would have made it. go-redis has no method
// for that, so its field is cleared, and its own statistics confirm the result.
func dropPipelinePool(client *redis.Client) error {
	pool := reflect.ValueOf(client).Elem().FieldByName("pipelinePool")
	if pool.Kind() == reflect.Pointer && !pool.IsNil() {
		reflect.NewAt(pool.Type(), pool.Addr().UnsafePointer()).Elem().SetZero()
	}
	if client.PoolStats().PipelineStats != nil {
		return errOwnPool
	}
	return nil
}
