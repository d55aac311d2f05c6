// Package dataset makes the data sets of the benchmarks and of the memory model's tests.
// Stream consumers record the server's clock; all other data is the same on every run.
package dataset

import (
	"context"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"strings"

	"github.com/redis/go-redis/v9"
)

// Profile names a data set.
type Profile string

const (
	// Many is 3 million small keys with realistic prefixes; a fifth have a TTL.
	Many Profile = "many"
	// Giant is five huge keys, among them profile:tags, a hash of 2.6 million fields (about 300 MB).
	Giant Profile = "giant"
	// Mixed is 20,000 keys of every type, sized either side of the encoding thresholds.
	Mixed Profile = "mixed"
)

const (
	year2100     = 4_102_444_800
	pipelineArgs = 20_000
)

var words = strings.Fields("red green blue large small new sale cotton steel 手机 图书 家电")

// Fill writes the data set to an empty server or cluster of Redis 6.2 or newer.
// scale multiplies the number of keys or, for Giant, their sizes.
func (p Profile) Fill(ctx context.Context, rdb redis.Cmdable, scale float64) error {
	g := &generator{Rand: rand.New(rand.NewPCG(1, 1)), ctx: ctx, pipe: rdb.Pipeline(), scale: scale}
	write := map[Profile]func(){Many: g.many, Giant: g.giant, Mixed: g.mixed}[p]
	if write == nil || scale <= 0 {
		return fmt.Errorf("there is no data set %q at scale %g", p, scale)
	}
	write()
	g.flush()
	if g.err != nil {
		return fmt.Errorf("fill a server with %s: %w", p, g.err)
	}
	return nil
}

// generator sends commands in pipelines. After an error it sends no more.
type generator struct {
	*rand.Rand
	ctx    context.Context
	pipe   redis.Pipeliner
	scale  float64
	queued int
	err    error
}

func (g *generator) do(args ...any) {
	if g.err != nil {
		return
	}
	g.pipe.Do(g.ctx, args...)
	if g.queued += len(args); g.queued >= pipelineArgs {
		g.flush()
	}
}

func (g *generator) flush() {
	cmds, _ := g.pipe.Exec(g.ctx) // each command has its own error
	for _, cmd := range cmds {
		if err := cmd.Err(); g.err == nil && err != nil && !errors.Is(err, redis.Nil) {
			g.err = err
		}
	}
	g.queued = 0
}

// fill adds n items to a collection, at most 100 a command.
func (g *generator) fill(command, key string, n int, item func(i int) []any) {
	for first := 0; first < n; first += 100 {
		args := []any{command, key}
		for i := first; i < min(first+100, n); i++ {
			args = append(args, item(i)...)
		}
		g.do(args...)
	}
}

func (g *generator) scaled(n int) int { return max(int(math.Round(float64(n)*g.scale)), 1) }

// between returns a number from low to high, both included.
func (g *generator) between(low, high int) int { return low + g.IntN(high-low+1) }

func (g *generator) token(size int) string {
	token := make([]byte, size)
	for i := range token {
		token[i] = "0123456789abcdef"[g.IntN(16)]
	}
	return string(token)
}

func (g *generator) product(number int) string {
	title := make([]string, g.between(3, 20))
	for i := range title {
		title[i] = pick(g, words...)
	}
	return fmt.Sprintf(`{"id":%d,"title":"%s","price":%d,"sku":"%s"}`, number, strings.Join(title, " "), g.IntN(99_999), g.token(12))
}

func pick[T any](g *generator, choices ...T) T { return choices[g.IntN(len(choices))] }

func (g *generator) many() {
	for i := range g.scaled(3_000_000) {
		uid, share, size := 10_000_000+i, i%100, g.between(2, 12)
		switch {
		case share < 25:
			key := "session:" + g.token(32)
			g.do("SET", key, g.token(g.between(24, 96)))
			if share < 20 {
				g.do("EXPIREAT", key, year2100+g.IntN(86_400))
			}
		case share < 45:
			g.do("SET", fmt.Sprintf("cache:product:%d:detail", uid), g.product(uid))
		case share < 65:
			views := math.Mod(math.Pow(1-g.Float64(), -2), 1e9) // Pareto
			g.do("SET", fmt.Sprintf("counter:pv:202501%02d:%d", i%28+1, uid), int(views))
		case share < 82:
			g.fill("HSET", fmt.Sprintf("user:%d:profile", uid), size, func(j int) []any { return []any{fmt.Sprint("attr", j), g.token(10)} })
		case share < 86:
			g.fill("SADD", fmt.Sprintf("user:%d:follows", uid), size, func(int) []any { return []any{g.IntN(1e7)} })
		case share < 89:
			order := g.Perm(len(words))
			g.fill("SADD", fmt.Sprintf("item:%d:tags", uid), size, func(j int) []any { return []any{words[order[j]]} })
		case share < 95:
			g.fill("ZADD", fmt.Sprintf("feed:{%d}:timeline", uid), size, func(j int) []any {
				return []any{1_700_000_000 + j, fmt.Sprint("post:", g.IntN(1e8))}
			})
		default:
			g.fill("RPUSH", fmt.Sprintf("order:%d:events", uid), size, func(int) []any { return []any{"paid:" + g.token(16)} })
		}
	}
}

func (g *generator) giant() {
	g.fill("HSET", "profile:tags", g.scaled(2_600_000), func(i int) []any { return []any{fmt.Sprintf("tag_%07d", i), g.token(g.between(40, 72))} })
	g.fill("SADD", "campaign:users", g.scaled(2_000_000), func(i int) []any { return []any{fmt.Sprintf("uid:%08d", i)} })
	g.fill("ZADD", "rank:global", g.scaled(1_000_000), func(i int) []any { return []any{float64(g.IntN(1e8)) / 100, fmt.Sprint("player:", i)} })
	g.fill("RPUSH", "queue:events", g.scaled(1_000_000), func(i int) []any { return []any{fmt.Sprint(i, ":", g.token(32))} })
	products := make([]string, g.scaled(64_000))
	for i := range products {
		products[i] = g.product(i)
	}
	g.do("SET", "prod:detail:all", "["+strings.Join(products, ",")+"]")
}
