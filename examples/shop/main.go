// Command shop writes examples/shop.rdb: the Redis of an imaginary shop, in which a few keys have grown too large.
//
//	go run ./examples/shop > examples/shop.rdb
package main

import (
	"fmt"
	"log"
	"math/rand/v2"
	"os"
	"strconv"
	"strings"

	"github.com/keytamer-dev/keytamer/internal/find/rdb/rdbmake"
)

const (
	savedAt = 1_767_225_600 // 2026-01-01
	// farExpiry is in 2100, so that a server that loads the dump keeps every key.
	farExpiry = 4_102_444_800_000
)

func main() {
	if _, err := os.Stdout.Write(shop()); err != nil {
		log.Fatal(err)
	}
}

// repeat joins what item returns for 0 to n-1.
func repeat(n int, item func(i int) []string) (all []string) {
	for i := range n {
		all = append(all, item(i)...)
	}
	return all
}

func numbered(n int, prefix string, first int) []string {
	return repeat(n, func(i int) []string { return []string{prefix + strconv.Itoa(first+i)} })
}

func shop() []byte {
	random := rand.NewPCG(1, 1)
	below := func(n int) int { return int(random.Uint64() % uint64(n)) }
	pick := func(words string) string {
		all := strings.Fields(words)
		return all[below(len(all))]
	}
	product := func(id int) string {
		return fmt.Sprintf(`{"id":%d,"title":"%s %s","price":%d}`, id, pick("red blue steel cotton"), pick("kettle lamp shirt chair"), 100+below(9900))
	}
	d := rdbmake.New("REDIS0010", "redis-ver", "7.0.15", "redis-bits", "64", "ctime", strconv.Itoa(savedAt)).Database(0)

	// Everyone's tags in one hash, and its kin of the other types.
	d.Hash("profile:tags", repeat(24_000, func(i int) []string {
		return []string{fmt.Sprint("u", 100_000+i), pick("new loyal lapsed vip") + "," + pick("books garden kitchen toys")}
	})...)
	d.Zset("rank:sales", func(int) float64 { return float64(below(50_000)) }, numbered(7_000, "sku", 1000)...)
	d.Set("campaign:spring:users", numbered(9_000, "u", 100_000)...)
	d.List("feed:orders", numbered(6_500, "order-", 500_000)...)
	d.String("prod:detail:all", "["+strings.Join(repeat(1_200, func(i int) []string { return []string{product(i)} }), ",")+"]")
	d.String("page:home:html", strings.Repeat(`<li class="offer"><a href="/sale">Today's offer</a></li>`, 300))

	// Ordinary keys. The carts, and one session in five, were given no TTL.
	for i := range 1_000 {
		if i%5 != 0 {
			d.Expiry(farExpiry + int64(i)*1000)
		}
		d.String(fmt.Sprintf("session:%016x", random.Uint64()), fmt.Sprintf(`{"user":%d}`, 100_000+below(24_000)))
	}
	for i := range 600 {
		d.Hash(fmt.Sprintf("user:%d:profile", 100_000+i), "tier", pick("free plus pro"), "city", pick("Lagos Lima Oslo 杭州"), "orders", strconv.Itoa(below(40)))
	}
	for i := range 400 {
		d.Expiry(farExpiry).String(fmt.Sprint("product:", 1000+i), product(1000+i))
	}
	for i := range 300 {
		first := 1000 + below(6000)
		d.Hash(fmt.Sprint("cart:", 100_000+i), repeat(1+below(6), func(j int) []string {
			return []string{fmt.Sprint("sku", first+j), strconv.Itoa(1 + below(3))}
		})...)
	}
	return d.End()
}
