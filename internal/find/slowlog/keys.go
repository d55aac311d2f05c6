package slowlog

import (
	"context"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/redis/go-redis/v9"

	"github.com/keytamer-dev/keytamer/internal/keyname"
	"github.com/keytamer-dev/keytamer/internal/redis/command"
)

// The marks with which a server shortens what it logs.
var (
	moreArguments = regexp.MustCompile(`^\.\.\. \((\d+) more arguments\)$`)
	moreBytes     = regexp.MustCompile(`\.\.\. \(\d+ more bytes\)$`)
)

// keyFirst lists the commands that are usually slow because of their key, which is their first argument.
// It serves where a managed service blocks COMMAND.
var keyFirst = strings.Fields(`GET SET MGET MSET APPEND GETRANGE SETRANGE BITCOUNT DEL UNLINK EXPIRE PEXPIRE RENAME COPY DUMP RESTORE SORT
	HGETALL HKEYS HVALS HMGET HSET HMSET HDEL HSCAN SMEMBERS SADD SREM SSCAN SINTER SUNION SDIFF SINTERSTORE SUNIONSTORE SDIFFSTORE
	LRANGE LINDEX LREM LTRIM LINSERT LPOS LSET LPUSH RPUSH ZADD ZREM ZSCAN ZRANGE ZREVRANGE ZRANGEBYSCORE ZREVRANGEBYSCORE
	ZREMRANGEBYSCORE ZREMRANGEBYRANK ZUNIONSTORE ZINTERSTORE XADD XRANGE XREVRANGE XTRIM`)

// commandTable asks where the logged commands have their keys. It returns nil if the server will not say.
func commandTable(ctx context.Context, node *redis.Client, commands [][][]byte) *command.Listing {
	if len(commands) == 0 {
		return nil
	}
	request := []string{"command", "info"}
	for _, args := range commands {
		if name := strings.ToLower(string(args[0])); !slices.Contains(request[2:], name) {
			request = append(request, name)
		}
	}
	reply, _ := ask(ctx, node, request...) // keyFirst stands in
	table, _ := command.NewListing(reply)
	return table
}

// describe returns all that may be shown of a logged command.
func describe(table *command.Listing, args [][]byte) (name string, keys []Key) {
	name, kept := strings.ToUpper(keyname.Escape(string(args[0]))), len(args)
	if more := moreArguments.FindSubmatch(args[kept-1]); more != nil {
		// Some keys are found by the number of arguments. Too small a number finds fewer, never a wrong one.
		n, _ := strconv.Atoi(string(more[1]))
		kept--
		args = append(args[:kept], make([][]byte, min(n, 1<<16))...)
	}
	var info *command.Info
	if table != nil && len(args) > 0 {
		info = table.Lookup(args)
	}
	var positions []int
	switch {
	case info == nil && slices.Contains(keyFirst, name):
		positions = []int{1}
	case info != nil:
		name = strings.ToUpper(strings.ReplaceAll(info.Name, "|", " "))
		if !info.Channels && info.Accepts(len(args)) {
			positions = info.Keys(nil, args)
		}
	}
	for _, at := range positions {
		if at < kept {
			start := moreBytes.ReplaceAll(args[at], nil)
			keys = append(keys, Key{Name: string(start), Cut: len(start) < len(args[at])})
		}
	}
	return name, keys
}
