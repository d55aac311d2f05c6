package bucket

import (
	"context"

	"github.com/keytamer-dev/keytamer/internal/form"
	"github.com/keytamer-dev/keytamer/internal/redis/resp"
	"github.com/keytamer-dev/keytamer/internal/redis/upstream"
)

// A long read sends plain commands to the buckets, since passing the elements through Lua would cost several times as much. Such a command checks nothing, so:
//
//  1. Before the first, a script of the view has passed on every lane. The side then had every write that was acknowledged before the read began.
//  2. After the last comes confirm. A control key is dropped before its buckets, and neither it nor a lost bucket ever
//     comes back. So a bucket that gave nothing was empty, and not gone.

var checkScript = upstream.LoadScript(lua, "prelude view check")

// runPlain sends plain reads of buckets. A check of one lane goes with them, which keeps a client that reads from replicas on the primaries.
func (v View) runPlain(ctx context.Context, lane Lane, calls ...*upstream.Call) error {
	check := v.bind(reading{lanes: []Lane{lane}, last: -1}, checkScript, "check").Call
	if err := upstream.RunAll(ctx, v.Conn, append(calls[:len(calls):len(calls)], check)...); err != nil {
		return err
	}
	r, err := resultOf(check)
	if err == nil && r.Status != OK {
		return form.ErrChanged
	}
	return err
}

// confirm fails unless the side is still as the view needs it, and has all its buckets.
func (v View) confirm(ctx context.Context) error {
	readings := v.everyBucket(Batch)
	for i, r := range readings {
		r.light = v.buckets() <= 8*Batch
		readings[i] = v.bind(r, checkScript, "check")
	}
	return v.readInRounds(ctx, readings, func(reading, []resp.Value) error { return nil })
}
