package window_test

import (
	"context"
	"fmt"
	"log"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/keytamer-dev/keytamer/internal/test/redistest"
	"github.com/keytamer-dev/keytamer/window"
)

// throwaway starts a server for an example. A program has its own client.
func throwaway() (rdb *redis.Client, stop func()) {
	addr, stop := redistest.ForExample()
	return redis.NewClient(&redis.Options{Addr: addr, ReadTimeout: time.Minute}), stop
}

func check(err error) {
	if err != nil {
		log.Panic(err)
	}
}

func ExampleFeed() {
	ctx := context.Background()
	rdb, stop := throwaway()
	defer stop()

	feed, err := window.NewFeed(rdb, "feed:42", window.Options{Period: window.Day, Zone: time.UTC, Keep: 30})
	check(err)
	now := time.Now()
	check(feed.Add(ctx, now.AddDate(0, 0, -7), "signed up"))
	check(feed.Add(ctx, now, "ordered"))
	check(feed.Add(ctx, now, "paid"))

	items, err := feed.Latest(ctx, 100)
	check(err)
	fmt.Printf("%q\n", items)
	// Output: ["paid" "ordered" "signed up"]
}

func ExampleTimeline_AddByID() {
	ctx := context.Background()
	rdb, stop := throwaway()
	defer stop()

	orders, err := window.NewTimeline(rdb, "orders", window.Options{IDs: 5000, Keep: window.Forever})
	check(err)
	for id := int64(4998); id <= 5001; id++ {
		check(orders.AddByID(ctx, id, fmt.Sprint("order-", id), float64(id)))
	}

	fmt.Println(orders.Latest(ctx, 3))
	fmt.Println(rdb.ZCard(ctx, "{orders}:5000-9999").Val())
	// Output:
	// [{order-5001 5001} {order-5000 5000} {order-4999 4999}] <nil>
	// 2
}

func ExampleBoard() {
	ctx := context.Background()
	rdb, stop := throwaway()
	defer stop()

	board, err := window.NewBoard(rdb, "game", window.Options{Period: window.Week, Zone: time.UTC, Keep: 8, Overall: true})
	check(err)
	now := time.Now()
	lastWeek := now.AddDate(0, 0, -7)
	_, err = board.Add(ctx, lastWeek, "ada", 50)
	check(err)
	_, err = board.Add(ctx, now, "ada", 10)
	check(err)
	_, err = board.Add(ctx, now, "bob", 30)
	check(err)

	fmt.Println(board.At(now).Top(ctx, 10))
	fmt.Println(board.Between(lastWeek, now).Rank(ctx, "bob"))
	for range 2 { // the second adds nothing
		_, err = board.RollUp(ctx)
		check(err)
	}
	fmt.Println(board.Overall().Top(ctx, 10))
	// Output:
	// [{bob 30} {ada 10}] <nil>
	// 2 30 <nil>
	// [{ada 60} {bob 30}] <nil>
}
