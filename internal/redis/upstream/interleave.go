package upstream

import (
	"context"
	"iter"
	"slices"
)

// maxJobs bounds the jobs whose calls make up one pipeline, so that a server gets to its other clients in between.
const maxJobs = 128

// Interleave runs n jobs that are each written as if it had the connection to itself, and makes them share their
// round trips: fifty jobs of two calls each take two round trips. The jobs' order must not matter.
//
// Only one job runs at a time, so they need no locks. Each goes on until it calls Do, and when all have come that
// far, their calls go out as one pipeline. A call under another context than the one that its job was given goes by itself; see Alone.
func Interleave(ctx context.Context, conn Conn, n int, job func(ctx context.Context, conn Conn, i int)) {
	if n == 1 {
		job(ctx, conn, 0)
		return
	}
	ctx, cancel := context.WithCancel(ctx) // this one can be compared, whatever the caller's is
	defer cancel()
	var running []func() ([]*Call, bool)
	for started := 0; started < n || len(running) > 0; {
		for ; started < n && len(running) < maxJobs; started++ {
			i := started
			// Every job is resumed until it has returned, so none needs to be stopped.
			resume, _ := iter.Pull(func(yield func([]*Call) bool) { job(ctx, sharedTrips{conn, ctx, yield}, i) })
			running = append(running, resume)
		}
		var pipeline []*Call
		running = slices.DeleteFunc(running, func(resume func() ([]*Call, bool)) bool {
			calls, waits := resume()
			pipeline = append(pipeline, calls...)
			return !waits
		})
		Run(ctx, conn, pipeline...)
		for _, call := range pipeline {
			if call.Refused() { // Run has been patient for all, so its job must not wait again
				call.Err = call.Reply.Err()
			}
		}
	}
}

// Alone returns a context under which a job's calls share no round trip. It is for calls that keep a server busy.
func Alone(ctx context.Context) context.Context { return struct{ context.Context }{ctx} }

// sharedTrips is the Conn of one job of Interleave.
type sharedTrips struct {
	Conn
	ctx   context.Context
	yield func([]*Call) bool
}

func (s sharedTrips) Do(ctx context.Context, calls ...*Call) {
	if ctx == s.ctx {
		s.yield(calls)
	} else {
		s.Conn.Do(ctx, calls...)
	}
}
