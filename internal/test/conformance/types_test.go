package conformance

import (
	"fmt"

	"github.com/keytamer-dev/keytamer/internal/test/redistest"
	"github.com/keytamer-dev/keytamer/internal/test/splittest"
)

// keyType is what applications do with one of Redis's types. The texts are for parse.
type keyType struct {
	name string
	// fill creates an ordinary key.
	fill func(tw *twins, key string, elements int)
	// read, write and length are everyday commands.
	read, write, length string
	readAll             func(*generator) command
	scan                string // the name of its cursor command, if it has one

	// next and transaction make up commands that its forms serve.
	next        func(*generator) command
	transaction func(*generator) []command
	// refused has some commands that its forms refuse, though they work on an ordinary key.
	refused []string
}

var (
	hashType = collectionType(keyType{
		name: "hash", read: "hget K e7", write: "hincrby K e7 1", length: "hlen K", readAll: always("hgetall K"), scan: "hscan",
	}, (*generator).hashElementCommand, (*generator).wholeHashCommand)

	setType = collectionType(keyType{
		name: "set", read: "sismember K e7", write: "sadd K new", length: "scard K", readAll: always("smembers K"), scan: "sscan",
		refused: []string{"sunionstore S K", "sunionstore K S"},
	}, (*generator).setElementCommand, (*generator).wholeSetCommand)

	zsetType = collectionType(keyType{
		name: "zset", read: "zscore K e7", write: "zincrby K 1 e7", length: "zcard K", readAll: always("zrange K 0 -1 withscores"), scan: "zscan",
		refused: []string{"zrangestore S K 0 3"},
	}, (*generator).zsetElementCommand, (*generator).wholeZsetCommand)

	stringType = &keyType{
		name: "string", read: "get K", write: "set K V keepttl", length: "strlen K", readAll: always("get K"),
		fill: func(tw *twins, key string, elements int) {
			redistest.Must(tw, tw.op.Direct.Set(tw.Context(), key, noise(2, 200*elements), 0))
		},
		next: (*generator).stringCommand, transaction: (*generator).stringTransaction,
		refused: []string{"append K x", "setrange K 3 x", "setbit K 3 1", "bitcount K"},
	}

	listType = &keyType{
		name: "list", read: "lindex K 7", write: "rpush K new", length: "llen K", readAll: always("lrange K 0 -1"),
		fill: func(tw *twins, key string, elements int) {
			redistest.Must(tw, tw.op.Direct.RPush(tw.Context(), key, names(elements)))
		},
		next: (*generator).listCommand, transaction: (*generator).listTransaction,
		refused: []string{"sort K alpha"},
	}

	// archivedHashType leaves out the commands that see only the fields in Redis, and HSET, which counts an archived field as new.
	archivedHashType = &keyType{
		name: "hash", read: hashType.read, write: hashType.write, fill: hashType.fill,
		readAll: func(g *generator) command { return on("hmget", names(g.elements), oddElements, "wrong", "extra") },
		next:    (*generator).fieldCommand,
		refused: []string{"expire K 5000", "pexpireat K 1"},
	}
)

// refusedOnAnyType would act on what stands at the key's name, and not on its data.
var refusedOnAnyType = []string{"rename K A", "rename S K", "copy K A", "dump K", "eval return(redis.call('del',KEYS[1])) 1 K"}

func collectionType(t keyType, onElements, onWhole func(*generator) command) *keyType {
	t.fill = func(tw *twins, key string, elements int) { splittest.Fill(tw, tw.op.Direct, key, t.name, elements) }
	t.next, t.transaction = collection(onElements, onWhole)
	return &t
}

func always(text string) func(*generator) command {
	return func(*generator) command { return parse(text) }
}

// names returns e0, e1 and so on.
func names(n int) (all []string) {
	for i := range n {
		all = append(all, fmt.Sprint("e", i))
	}
	return all
}
