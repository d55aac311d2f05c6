package dataset

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// The default limits are 128 or 512 entries, 64-byte elements, 8 KB list nodes,
// 100-entry stream nodes, 44-byte embedded strings and 20 bytes before LZF.
var (
	counts        = []int{1, 2, 5, 16, 50, 99, 101, 127, 128, 129, 511, 512, 513, 1025, 5000}
	countWeights  = []int{200, 200, 300, 300, 100, 20, 20, 20, 20, 20, 10, 10, 10, 5, 1}
	widths        = []int{4, 8, 20, 21, 63, 64, 65, 200}
	lengths       = []int{0, 1, 12, 20, 21, 31, 32, 44, 45, 100, 255, 256, 1000, 10_240, 70_000}
	lengthWeights = slices.Concat([]int{2}, slices.Repeat([]int{20}, 12), []int{6, 1})
)

func (g *generator) weighted(choices, weights []int) int {
	total := 0
	for _, weight := range weights {
		total += weight
	}
	i := 0
	for lot := g.IntN(total); lot >= weights[i]; i++ {
		lot -= weights[i]
	}
	return choices[i]
}

func (g *generator) blob(size int, compressible bool, number int) string {
	if compressible {
		return (strconv.Itoa(number) + strings.Repeat("a", size))[:size]
	}
	blob := make([]byte, size)
	for i := range blob {
		blob[i] = byte(g.Uint32())
	}
	return string(blob)
}

func (g *generator) mixed() {
	kinds := slices.Concat(slices.Repeat([]string{"string"}, 12), slices.Repeat([]string{"hash", "set", "zset", "list"}, 6),
		[]string{"stream", "stream", "stream", "bitmap", "hll", "geo"})
	prefixes := append(slices.Repeat([]string{"app"}, 6), "用户:画像", "{tag}", strings.Repeat("long", 40), "\x00\xff\r\n\",")
	for i := range g.scaled(20_000) {
		kind := kinds[i%len(kinds)]
		key := fmt.Sprintf("%s:%s:%d", pick(g, prefixes...), kind, i)
		g.mixedValue(kind, key)
		if g.Float64() < 0.2 {
			g.do("EXPIREAT", key, year2100+i)
		}
	}
}

func (g *generator) mixedValue(kind, key string) {
	count, width, compressible, bits := g.weighted(counts, countWeights), pick(g, widths...), g.Float64() < 0.5, 0
	if g.Float64() < 0.3 {
		bits = pick(g, 7, 15, 31, 63)
	}
	element := func(i int) any {
		if bits > 0 {
			return int64(i) - g.Int64()>>(63-bits)
		}
		return g.blob(width, compressible, i)
	}
	alone := func(i int) []any { return []any{element(i)} }
	switch kind {
	case "string":
		size := g.weighted(lengths, lengthWeights)
		if bits == 0 {
			g.do("SET", key, g.blob(size, compressible, 0))
		} else {
			g.do("SET", key, g.Int64()>>(63-bits))
		}
	case "bitmap":
		g.do("SETBIT", key, g.IntN(100_000), 1)
	case "hll":
		g.fill("PFADD", key, count*5, func(i int) []any { return []any{i} })
	case "geo":
		g.fill("GEOADD", key, count, func(i int) []any { return []any{73 + 62*g.Float64(), 18 + 35*g.Float64(), fmt.Sprint("shop", i)} })
	case "stream":
		g.stream(key, count, element)
	case "hash":
		g.fill("HSET", key, count, func(i int) []any { return []any{fmt.Sprint("f", i), element(i)} })
	case "zset":
		g.fill("ZADD", key, count, func(i int) []any { return []any{pick(g, float64(i), float64(-i)/8, g.Float64()), element(i)} })
	case "set":
		g.fill("SADD", key, count, alone)
	case "list":
		g.fill("RPUSH", key, count, alone)
	}
}

func (g *generator) stream(key string, count int, element func(i int) any) {
	id := func(i int) string { return fmt.Sprint(1_700_000_000_000+int64(i), "-0") }
	for i := 1; i <= count; i++ {
		field := "body"
		if i%7 == 0 {
			field = "note"
		}
		g.do("XADD", key, id(i), field, element(i-1))
	}
	if g.Float64() < 0.3 {
		g.do("XDEL", key, id(1))
	}
	for n := range g.IntN(3) {
		group := fmt.Sprint("g", n)
		g.do("XGROUP", "CREATE", key, group, 0)
		for _, consumer := range []string{"alice", "bob"} {
			g.do("XREADGROUP", "GROUP", group, consumer, "COUNT", count/4+1, "STREAMS", key, ">")
		}
		g.do("XACK", key, group, id(2))
	}
}
