package remove

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/keytamer-dev/keytamer/internal/form/bucket"
	"github.com/keytamer-dev/keytamer/internal/keyname"
	"github.com/keytamer-dev/keytamer/internal/redis/topology"
	"github.com/keytamer-dev/keytamer/internal/redis/upstream"
	"github.com/keytamer-dev/keytamer/internal/redis/upstream/goredis"
)

// replicasAge is for how long the list of replicas is taken to hold.
const replicasAge = 5 * time.Second

// servers is the connections that only look at keys.
type servers struct {
	d *topology.Deployment
	// noTouch says that reads leave idle times alone. Then quiet is a client with that setting.
	noTouch bool
	quiet   redis.UniversalClient
	clients map[string]*redis.Client // of replicas, by address

	listed   time.Time
	replicas []replica
}

type replica struct {
	addr  string
	shard topology.Shard
}

// connectNoTouch connects with CLIENT NO-TOUCH, if the servers have it and allow it.
func (s *servers) connectNoTouch(ctx context.Context) error {
	shards, err := s.d.Shards(ctx)
	if err != nil {
		return err
	}
	// Asking an old server in vain would show in its error counts and its ACL log.
	info, _ := topology.ReadInfo(ctx, s.d.Node(shards[0].Primary), "server")
	var major, minor int
	if _, err := fmt.Sscanf(info["redis_version"], "%d.%d", &major, &minor); err == nil && (major < 7 || major == 7 && minor < 2) {
		return nil
	}
	open := func(addr string) *redis.Client { return s.client(addr, "client", "no-touch", "on") }
	s.quiet = open(shards[0].Primary)
	if s.noTouch = s.quiet.Ping(ctx).Err() == nil; s.noTouch && s.d.Cluster {
		_ = s.quiet.Close() // it has only read
		s.quiet = redis.NewClusterClient(&redis.ClusterOptions{Addrs: []string{shards[0].Primary},
			NewClient: func(node *redis.Options) *redis.Client { return open(node.Addr) }})
	}
	return nil
}

// client returns a client of one node, which begins each connection with a command unless that is empty.
func (s *servers) client(addr string, first ...any) *redis.Client {
	opts := s.d.NodeOptions(addr)
	if len(first) > 0 {
		named := opts.OnConnect
		opts.OnConnect = func(ctx context.Context, conn *redis.Conn) error {
			return errors.Join(named(ctx, conn), conn.Do(ctx, first...).Err())
		}
	}
	return redis.NewClient(opts)
}

func (s *servers) close() {
	if s.quiet != nil {
		_ = s.quiet.Close() // like the others, it has only read
	}
	for _, client := range s.clients {
		_ = client.Close()
	}
}

// listReplicas finds every replica, those of replicas too.
func (s *servers) listReplicas(ctx context.Context) error {
	if time.Since(s.listed) < replicasAge {
		return nil
	}
	shards, err := s.d.Shards(ctx)
	s.replicas = nil
	for i := 0; i < len(shards) && err == nil; i++ {
		err = s.addReplicas(ctx, shards[i], shards[i])
	}
	if err == nil {
		s.listed = time.Now()
	}
	return err
}

// addReplicas adds those that follow the Primary of source, which is the shard's or a replica of it.
func (s *servers) addReplicas(ctx context.Context, shard, source topology.Shard) error {
	addrs, err := s.d.Replicas(ctx, source)
	if err != nil || len(addrs) == 0 {
		return err
	}
	followed, err := topology.ReadInfo(ctx, s.d.Node(source.Primary), "replication")
	for i := 0; i < len(addrs) && err == nil; i++ {
		var info topology.Info
		switch info, err = topology.ReadInfo(ctx, s.d.Node(addrs[i]), "replication"); {
		case err != nil:
			err = fmt.Errorf("the replica %s: %w", addrs[i], err)
		case info["master_replid"] != followed["master_replid"] || info["role"] != "slave":
			err = fmt.Errorf("the server at %s is not in step with %s, which names it as its replica", addrs[i], source.Primary)
		case info.Int("connected_slaves") > 0 && !s.d.Cluster && s.d.Address.Master == "":
			err = s.addReplicas(ctx, shard, topology.Shard{Primary: addrs[i]})
		}
		s.replicas = append(s.replicas, replica{addrs[i], shard})
	}
	return err
}

// seeReplicas lowers a key's idle time to that on any replica, as a read there leaves no trace on the primary.
func (s *servers) seeReplicas(ctx context.Context, key *Key) error {
	if err := s.listReplicas(ctx); err != nil {
		return err
	}
	for _, r := range s.replicas {
		if s.clients[r.addr] == nil && s.d.Cluster {
			s.clients[r.addr] = s.client(r.addr, "readonly")
		} else if s.clients[r.addr] == nil {
			s.clients[r.addr] = s.client(r.addr)
		}
		here := slices.DeleteFunc(slices.Clone(key.usedKeys), func(name string) bool { return !r.shard.Has(keyname.Slot(name)) })
		for some := range slices.Chunk(here, bucket.Batch) {
			calls := idleCalls(some)
			if err := upstream.RunAll(ctx, &goredis.Conn{Client: s.clients[r.addr]}, calls...); err != nil {
				return fmt.Errorf("the replica %s: %w", r.addr, err)
			}
			key.usedAsIn(calls)
		}
	}
	return nil
}
