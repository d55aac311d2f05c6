//go:build unix

package frameworks

import (
	"testing"
	"time"

	"github.com/keytamer-dev/keytamer/internal/test/redistest"
)

// A queue that nobody serves is left alone, and the consumers that keytamer asks for drain it.
func TestQueuesDrain(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		name      string
		framework framework
		key, what string
	}{
		{"Sidekiq", sidekiq(), "queue:default", "Sidekiq's queue default"},
		{"Celery", python("celery"), "celery", "a Celery queue"},
		{"RQ", python("rq"), "rq:queue:mail", "RQ's queue mail"},
		{"BullMQ", bullMQ(), "bull:mail:wait", "BullMQ's unfinished jobs"},
		{"scrapy-redis", python("scrapy"), "shop:requests", "scrapy-redis spider shop"},
	} {
		t.Run(c.name, func(t *testing.T) {
			s := newSite(t)
			app := s.start(c.framework)
			app.ask("add", 0, big)

			stop := app.keepAdding("add", big)
			s.wantLeftAlone(c.key, c.what, backlog)
			end := stop()

			s.wantEachRanOnce(0, end, s.work(c.framework, 0), s.work(c.framework, 0))
			s.wantGone(c.key)
		})
	}
}

// Jobs for later are left alone while a worker polls for them, and each runs when its time has come.
func TestScheduledJobsRun(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		name      string
		framework framework
		key, what string
	}{
		{"Sidekiq", sidekiq(), "schedule", "Sidekiq's scheduled jobs"},
		{"BullMQ", bullMQ(), "bull:mail:delayed", "BullMQ's delayed jobs"},
	} {
		t.Run(c.name, func(t *testing.T) {
			s := newSite(t)
			app, worker := s.start(c.framework), s.work(c.framework, 0)
			app.ask("schedule", 0, big, seconds(time.Hour))

			stop := app.keepAdding("add", big)
			s.awaitRuns(1)
			s.wantLeftAlone(c.key, c.what, backlog)
			end := stop()
			s.wantEachRanOnce(big, end, worker)

			s.wantEachRanOnce(0, end, s.work(c.framework, day))
			s.wantGone(c.key)
		})
	}
}

func TestSidekiqRetriesDrain(t *testing.T) {
	s := newSite(t)
	mend := s.makeJobs("broken")
	app, worker := s.start(sidekiq()), s.work(sidekiq(), 0)
	app.ask("add", 0, big)
	app.await(big, "count", "retrying")

	s.wantLeftAlone("retry", "Sidekiq's jobs that wait for a retry", backlog)

	worker.stop()
	mend()
	s.wantEachRanOnce(0, big, s.work(sidekiq(), day))
	s.wantGone("retry")
}

// A worker that prefetches a whole queue and then hangs has every task in kombu's two keys.
func TestCeleryUnackedDrains(t *testing.T) {
	s := newSite(t)
	celery := python("celery")
	mend := s.makeJobs("stalled")
	app, worker := s.start(celery), s.work(celery, 0, "--prefetch-multiplier=10000")
	app.ask("add", 0, big)
	redistest.Eventually(t, "the worker has taken every task", func() bool { return s.existing("celery") == 0 })

	s.wantLeftAlone("unacked", "Celery's messages that workers have taken", backlog)
	s.wantLeftAlone("unacked_index", "Celery's messages that workers have taken", backlog)

	mend()
	s.wantEachRanOnce(0, big, worker)
	s.wantGone("unacked", "unacked_index", "celery")
}
