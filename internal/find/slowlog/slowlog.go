// Package slowlog reads a server's slow log, and Valkey's logs of large requests and replies.
//
// A logged command's arguments may be values or passwords. Only the command's
// name and its keys leave this package.
package slowlog

import (
	"cmp"
	"context"
	"fmt"
	"strconv"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/keytamer-dev/keytamer/internal/redis/resp"
	"github.com/keytamer-dev/keytamer/internal/redis/topology"
	"github.com/keytamer-dev/keytamer/internal/redis/upstream"
	"github.com/keytamer-dev/keytamer/internal/redis/upstream/goredis"
)

// MaxEntries is how many of a log's newest entries are read.
const MaxEntries = 512

// Kind names a log, as Valkey's COMMANDLOG does.
type Kind string

// The logs. Only Valkey has the last two.
const (
	Slow         Kind = "slow"
	LargeRequest Kind = "large-request"
	LargeReply   Kind = "large-reply"
)

// Entry is one logged command.
type Entry struct {
	Node string
	Kind Kind
	ID   int64 // rises within one Kind, for as long as the server runs
	Time time.Time

	Took  time.Duration // in the Slow log
	Bytes int64         // in the others

	Command string // in upper case, with its subcommand: "HGETALL", "CONFIG GET"
	Keys    []Key  // those among the first 31 arguments, which is all that the server keeps

	Client     string // host:port
	ClientName string // as set by CLIENT SETNAME
	Own        bool   // keytamer made it up, as for a scan or a split
}

// Key is a key of a logged command.
type Key struct {
	Name string
	Cut  bool // the server kept only the start of the name
}

// Read returns the newest entries of one node's logs, each log's newest first.
// topology.Refused tells if the error is that the server keeps its slow log to itself.
func Read(ctx context.Context, node *redis.Client) ([]Entry, error) {
	addr := node.Options().Addr
	var entries []Entry
	var commands [][][]byte
	for _, kind := range []Kind{Slow, LargeRequest, LargeReply} {
		args := []string{"commandlog", "get", strconv.Itoa(MaxEntries), string(kind)}
		if kind == Slow {
			args = []string{"slowlog", "get", strconv.Itoa(MaxEntries)}
		}
		reply, err := ask(ctx, node, args...)
		if kind != Slow && topology.Refused(err) {
			break
		} else if err != nil {
			return nil, fmt.Errorf("read the slow log of %s: %w", addr, err)
		}
		for _, logged := range reply.Elems {
			if entry, args, ok := parse(kind, logged.Elems); ok {
				entry.Node = addr
				entries, commands = append(entries, entry), append(commands, args)
			}
		}
	}
	table := commandTable(ctx, node, commands)
	for i, args := range commands {
		entries[i].Command, entries[i].Keys = describe(table, args)
	}
	return entries, nil
}

func parse(kind Kind, fields []resp.Value) (entry Entry, args [][]byte, ok bool) {
	if len(fields) < 4 || len(fields[3].Elems) == 0 {
		return Entry{}, nil, false
	}
	entry = Entry{Kind: kind, ID: fields[0].Int, Time: time.Unix(fields[1].Int, 0), Bytes: fields[2].Int}
	if kind == Slow {
		entry.Took, entry.Bytes = time.Duration(fields[2].Int)*time.Microsecond, 0
	}
	if len(fields) >= 6 {
		entry.Client, entry.ClientName = fields[4].Str, fields[5].Str
		entry.Own = entry.ClientName == topology.ClientName && upstream.SpeltByUs(fields[3].Elems[0].Str)
	}
	for _, arg := range fields[3].Elems {
		args = append(args, []byte(arg.Str))
	}
	return entry, args, true
}

// ask runs a command that has no key.
func ask(ctx context.Context, node *redis.Client, args ...string) (resp.Value, error) {
	call := &upstream.Call{Args: args}
	(&goredis.Conn{Client: node}).Do(ctx, call)
	return call.Reply, call.Failure()
}

// cost is what entries of one Kind are compared by.
func (e Entry) cost() int64 { return cmp.Or(int64(e.Took), e.Bytes) }
