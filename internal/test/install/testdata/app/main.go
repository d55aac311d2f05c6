// Command app stands for a user's application: it adds a field to profile:1, and prints the hash as JSON.
package main

import (
	"context"
	"encoding/json"
	"log"
	"os"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/keytamer-dev/keytamer"
)

func main() {
	rdb := redis.NewClient(&redis.Options{Addr: os.Args[1], ReadTimeout: time.Minute})
	defer rdb.Close()
	tamer, err := keytamer.Attach(rdb, keytamer.Config{Rules: []keytamer.Rule{
		{Match: "profile:*", Type: "hash", Split: &keytamer.Split{Mode: keytamer.Enforce}},
	}})
	check(err)
	defer tamer.Close()

	ctx := context.Background()
	check(rdb.HSet(ctx, "profile:1", "from", "app").Err())
	fields, err := rdb.HGetAll(ctx, "profile:1").Result()
	check(err)
	check(json.NewEncoder(os.Stdout).Encode(fields))
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
