package demo

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"
	"golang.org/x/sync/errgroup"
)

const (
	tagsKey  = "user:tags"
	workers  = 4
	counters = 16
	// workerEvery is the least time between two commands of one worker.
	workerEvery = 2 * time.Millisecond

	absent = 0 // the version of a field that does not exist
)

// shop is the application. It knows nothing of splits, and keeps a model of what its hash must hold.
type shop struct {
	rdb *redis.Client
	// versions has the version of each user's field. Only worker user%workers touches one.
	versions []uint32
	// visits has the counters, which all workers share.
	visits [counters]atomic.Int64

	writes, reads, wrongReads atomic.Int64
	// stop waits for the commands under way, so that every write has a known outcome.
	stop func() error
}

// newShop returns the model of a hash with so many users, and room for new ones.
func newShop(rdb *redis.Client, users int) *shop {
	s := &shop{rdb: rdb, versions: make([]uint32, users+users/100)}
	for user := range users {
		s.versions[user] = 1
	}
	return s
}

func userField(user int) string { return "u:" + strconv.Itoa(user) }

func counterField(n int) string { return "visits:" + strconv.Itoa(n) }

// tags returns the 32 bytes that a user's field holds at a version, or "" if it is absent.
func tags(user int, version uint32) string {
	if version == absent {
		return ""
	}
	return fmt.Sprintf("tags-%016x-%010d", uint64(user+1)*0x9e3779b97f4a7c15, version)
}

// start sets the workers going, until stop is called or ctx ends.
func (s *shop) start(ctx context.Context) {
	var stopped atomic.Bool
	var group errgroup.Group
	for worker := range workers {
		group.Go(func() error {
			tick := time.NewTicker(workerEvery)
			defer tick.Stop()
			for version := uint32(2); !stopped.Load(); version++ {
				if err := s.step(ctx, worker, version); err != nil {
					return fmt.Errorf("a command of the shop failed: %w", err)
				}
				<-tick.C
			}
			return nil
		})
	}
	s.stop = sync.OnceValue(func() error { stopped.Store(true); return group.Wait() })
}

// step sends one command. Half go to a few busy users, so that reads meet recent writes.
func (s *shop) step(ctx context.Context, worker int, version uint32) error {
	among := len(s.versions) / workers
	if rand.IntN(2) == 0 {
		among = 50
	}
	user := rand.IntN(among)*workers + worker
	var err error
	switch dice := rand.IntN(10); {
	case dice < 4:
		got, err := s.rdb.HGet(ctx, tagsKey, userField(user)).Result()
		if err != nil && !errors.Is(err, redis.Nil) {
			return err
		}
		s.reads.Add(1)
		if got != tags(user, s.versions[user]) {
			s.wrongReads.Add(1)
		}
		return nil
	case dice < 7:
		s.versions[user], err = version, s.rdb.HSet(ctx, tagsKey, userField(user), tags(user, version)).Err()
	case dice < 8:
		s.versions[user], err = absent, s.rdb.HDel(ctx, tagsKey, userField(user)).Err()
	default:
		s.visits[user%counters].Add(1)
		err = s.rdb.HIncrBy(ctx, tagsKey, counterField(user%counters), 1).Err()
	}
	s.writes.Add(1)
	return err
}

// audit reads the hash of a stopped shop, and returns how many fields it has and how many writes it
// lacks: one for each field that is missing, stale or should not be there, and each step that a counter is off.
func (s *shop) audit(ctx context.Context, advanced func(fields int64)) (fields, lost int64, err error) {
	seen, visits := make([]bool, len(s.versions)), map[string]int64{}
	for cursor, more := uint64(0), true; more; more = cursor != 0 {
		var pairs []string
		if pairs, cursor, err = s.rdb.HScan(ctx, tagsKey, cursor, "", 1000).Result(); err != nil {
			return 0, 0, err
		}
		for ; len(pairs) > 0; pairs = pairs[2:] {
			switch user, err := strconv.Atoi(strings.TrimPrefix(pairs[0], "u:")); {
			case err != nil || user < 0 || user >= len(seen):
				visits[pairs[0]], _ = strconv.ParseInt(pairs[1], 10, 64) // what is no number counts as 0
			case !seen[user]:
				seen[user], fields = true, fields+1
				if pairs[1] != tags(user, s.versions[user]) {
					lost++
				}
			}
		}
		advanced(fields)
	}
	for user, version := range s.versions {
		if version != absent && !seen[user] {
			lost++
		}
	}
	fields += int64(len(visits))
	for n := range s.visits {
		off := s.visits[n].Load() - visits[counterField(n)]
		lost += max(off, -off)
		delete(visits, counterField(n))
	}
	return fields, lost + int64(len(visits)), nil
}
