package monitor

import (
	"context"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/keytamer-dev/keytamer/internal/keyname"
	"github.com/keytamer-dev/keytamer/internal/redis/command"
	"github.com/keytamer-dev/keytamer/internal/redis/topology"
)

// mostUsers is how many clients a Search names.
const mostUsers = 3

// harmless commands come from monitoring, to which a misleading answer does no harm.
var harmless = map[string]bool{"type": true, "memory": true, "object": true, "exists": true, "ttl": true, "pttl": true, "pexpiretime": true}

// Search looks for clients that use a key, or the keys of a pattern, in a way that they should not.
type Search struct {
	Name    string
	Pattern bool
	// Excused is asked of a client's own command, and answers for the calls of its script too.
	Excused func(args []string) bool
	// Warn is told of a replica that cannot be watched, as a service may hide those.
	Warn func(format string, args ...any)
}

func (s Search) has(key string) bool {
	return !keyname.IsOwn(key) && (s.Pattern && keyname.Match(s.Name, key) || !s.Pattern && key == s.Name)
}

// Users watches the keys' nodes, replicas too, and says of a few clients what they have sent.
// If a primary refuses MONITOR, topology.Refused says so of the error.
func (s Search) Users(ctx context.Context, d *topology.Deployment, length time.Duration) ([]string, error) {
	shards, err := d.Shards(ctx)
	if err != nil {
		return nil, err
	}
	var mu sync.Mutex
	var seen []string
	var group errgroup.Group
	for _, shard := range shards {
		if !s.Pattern && !shard.Has(keyname.Slot(s.Name)) {
			continue
		}
		replicas, listErr := d.Replicas(ctx, shard)
		if listErr != nil {
			s.Warn("cannot look for clients on the replicas of %s: %v", shard.Primary, listErr)
		}
		for i, node := range append([]string{shard.Primary}, replicas...) {
			group.Go(func() error {
				found, err := s.usersOn(ctx, d, node, i > 0, length)
				if err != nil && i > 0 {
					s.Warn("cannot look for clients on the replica %s: %v", node, err)
					return nil
				}
				mu.Lock()
				defer mu.Unlock()
				seen = append(seen, found...)
				return err
			})
		}
	}
	err = group.Wait()
	slices.Sort(seen)
	return seen[:min(len(seen), mostUsers)], err
}

// usersOn says who has sent what to one node.
func (s Search) usersOn(ctx context.Context, d *topology.Deployment, node string, replica bool, length time.Duration) (seen []string, err error) {
	sent := map[string]string{} // by the client's address
	var caller Command          // the last line that was not a script's
	_, err = Sample(ctx, d, node, length, func(cmd Command) bool {
		if cmd.Client != "lua" {
			caller = cmd
		}
		name := strings.ToLower(cmd.Args[0])
		// A replica gets its writes from the primary, and with some scripts their reads.
		followed := replica && (cmd.Client == "lua" || command.Lookup(name).Writes())
		if caller.Args == nil || s.Excused(caller.Args) || cmd.DB != d.Address.DB || harmless[name] || followed {
			return true
		}
		for _, i := range command.KeysOf(cmd.Args) {
			if s.has(cmd.Args[i]) {
				sent[caller.Client] = keyname.Escape(strings.ToUpper(name) + " " + cmd.Args[i])
				if cmd.Client == "lua" {
					sent[caller.Client] += " in a script"
				}
			}
		}
		return len(sent) < mostUsers
	})
	if len(sent) == 0 {
		return nil, err
	}
	names := ClientNames(ctx, d, node)
	for client, command := range sent {
		if names[client] != "" {
			client = keyname.Escape(names[client]) + " at " + client
		}
		seen = append(seen, client+" sent "+command)
	}
	return seen, err
}
