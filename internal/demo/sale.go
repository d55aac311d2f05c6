package demo

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/redis/go-redis/v9"
	"golang.org/x/sync/errgroup"

	"github.com/keytamer-dev/keytamer"
	"github.com/keytamer-dev/keytamer/internal/config"
	"github.com/keytamer-dev/keytamer/internal/find/hot"
	"github.com/keytamer-dev/keytamer/internal/redis/upstream"
)

const (
	saleKey     = "product:flash-sale"
	cachedReads = 100_000
)

// flashSale makes one key hot, finds it, and shields it with the local cache.
func (s *stage) flashSale(ctx context.Context) error {
	if err := s.d.Client.HSet(ctx, saleKey, "price", "9.99").Err(); err != nil {
		return err
	}
	s.say("Every visitor reads the price of one product.")
	s.say("$ keytamer hot %s --source monitor", s.server.Addr)
	top, err := s.hottest(ctx, s.client())
	if err != nil {
		return err
	}
	s.say("The top key is %s, with %s calls a second.", top.Key, config.Count(*top.QPS))

	rdb := s.client()
	tamer, err := keytamer.Attach(rdb, keytamer.Config{Rules: []keytamer.Rule{
		{Match: "product:*", Cache: &keytamer.Cache{TTL: keytamer.Duration(3 * time.Second), MaxEntries: 100_000, MaxBytes: 64 * config.MB}},
	}})
	if err != nil {
		return err
	}
	defer tamer.Close()
	for i := 0; i < cachedReads && err == nil; i++ {
		err = errors.Join(rdb.HGet(ctx, saleKey, "price").Err(), ctx.Err())
	}
	if err != nil {
		return err
	}
	s.say(`With the rule {match: "product:*", cache: {ttl: 3s, ...}}, %d of %s reads reach Redis.`, tamer.Stats().Caches[0].Misses, config.Count(cachedReads))

	began := time.Now()
	err = s.d.Client.HSet(ctx, saleKey, "price", "7.99").Err()
	for price := ""; price != "7.99" && err == nil; err = errors.Join(err, upstream.Sleep(ctx, 100*time.Microsecond)) {
		price, err = rdb.HGet(ctx, saleKey, "price").Result()
	}
	if err == nil {
		s.say("Another client changes it, and the shop sees the new price after %s.", brief(time.Since(began)))
	}
	return err
}

// hottest reads the product without pause, until a sample has seen that.
func (s *stage) hottest(ctx context.Context, rdb *redis.Client) (top *hot.Key, err error) {
	visiting, stop := context.WithCancel(ctx)
	var visitors errgroup.Group
	visitors.Go(func() (err error) {
		for visiting.Err() == nil && err == nil {
			err = rdb.HGet(ctx, saleKey, "price").Err()
		}
		stop()
		return err
	})
	err = until(visiting, func() (bool, error) {
		ranking, err := hot.NewSampler(s.d, hot.Options{For: s.Hold, Sources: []hot.Source{hot.Monitor}}).Sample(visiting)
		if err != nil {
			return false, fmt.Errorf("sample the traffic: %w", err)
		}
		if len(ranking.Top) > 0 {
			top = ranking.Top[0]
		}
		return top != nil, nil
	})
	stop()
	return top, errors.Join(err, visitors.Wait())
}
