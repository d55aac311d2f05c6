package keytamer_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/keytamer-dev/keytamer"
	"github.com/keytamer-dev/keytamer/internal/test/redistest"
)

func ExampleAttach() {
	addr, stop := redistest.ForExample() // a program has its own server
	defer stop()
	rdb := redis.NewClient(&redis.Options{Addr: addr})
	defer rdb.Close()
	tamer, err := keytamer.Attach(rdb, keytamer.Config{Rules: []keytamer.Rule{
		{Match: "profile:*", Type: "hash", Split: &keytamer.Split{Mode: keytamer.Enforce}},
	}})
	if err != nil {
		log.Panic(err)
	}
	defer tamer.Close()

	// These work before, during and after "keytamer split run".
	ctx := context.Background()
	rdb.HIncrBy(ctx, "profile:tags", "visits", 1)
	fmt.Println(rdb.HGet(ctx, "profile:tags", "visits").Val())

	// This could not, so it is refused at once. The error says why, and what to do instead.
	err = rdb.Rename(ctx, "profile:tags", "old").Err()
	fmt.Println(errors.Is(err, keytamer.ErrRefused))
	// Output:
	// 1
	// true
}

func ExampleGuard() {
	addr, stop := redistest.ForExample()
	defer stop()
	rdb := redis.NewClient(&redis.Options{Addr: addr})
	defer rdb.Close()
	tamer, err := keytamer.Attach(rdb, keytamer.Config{Rules: []keytamer.Rule{
		{Match: "login:*", Type: "string", Guard: &keytamer.Guard{MaxValue: 4096, TTL: keytamer.Lifetime(12 * time.Hour)}},
	}})
	if err != nil {
		log.Panic(err)
	}
	defer tamer.Close()

	ctx := context.Background()
	rdb.Set(ctx, "login:1", "token", 0)
	fmt.Println(rdb.TTL(ctx, "login:1").Val().Round(time.Hour))

	err = rdb.Set(ctx, "login:2", strings.Repeat("x", 4097), 0).Err()
	fmt.Println(errors.Is(err, keytamer.ErrTooLarge), tamer.Stats().Guards[0].Rejected)
	// Output:
	// 12h0m0s
	// true 1
}
