//go:build unix

package frameworks

import (
	"testing"

	"github.com/keytamer-dev/keytamer/internal/test/redistest"
)

// recent is how many jobs end shortly before the cure, which must keep them.
const recent = 20

// Old failures go, with all their keys. Recent ones can still be retried, and the jobs that run meanwhile are not touched.
func TestOldFailuresGo(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		name      string
		framework framework
		add       string // the verb for jobs that are not retried by themselves
		key, what string
		jobKeys   string // a pattern, if jobs have keys of their own
	}{
		{"BullMQ", bullMQ(), "add", "bull:mail:failed", "BullMQ's failed jobs", "bull:mail:[0-9]*"},
		{"RQ", python("rq"), "add", "rq:failed:mail", "RQ's failed jobs", "rq:[jr][oe][bs]*"}, // job and results
		{"Sidekiq", sidekiq(), "add_without_retries", "dead", "Sidekiq's dead jobs", ""},
	} {
		t.Run(c.name, func(t *testing.T) {
			s := newSite(t)
			app, mend := s.start(c.framework), s.makeJobs("broken")
			app.ask(c.add, 0, big)
			worker := s.work(c.framework, -60*day)
			app.await(big, "count", "failed")
			worker.stop()
			var oldKeys []string
			if c.jobKeys != "" {
				oldKeys = s.keys(c.jobKeys)
			}

			worker = s.work(c.framework, 0)
			app.ask(c.add, big, big+recent)
			app.await(big+recent, "count", "failed")
			mend()
			wantShrunkTo := s.weigh(c.key, big+recent)

			stop := app.keepAdding("add", big+recent)
			s.cure(c.key, c.what)
			end := stop()

			app.want(recent, "count", "failed")
			wantShrunkTo(recent)
			if oldKeys != nil {
				s.wantGone(oldKeys...)
			}
			app.ask("retry")
			s.wantEachRanOnce(big, end, worker)
		})
	}
}

// In a flow a parent waits for its failed child. BullMQ's clean would delete that parent along with the child.
func TestBullMQFlowOutlivesCleaning(t *testing.T) {
	s := newSite(t)
	app, mend := s.start(bullMQ()), s.makeJobs("broken")
	app.ask("add", 0, big/2)
	app.ask("flow", big, big+1)
	app.ask("add", big/2, big)
	worker := s.work(bullMQ(), -60*day)
	app.await(big+1, "count", "failed")
	worker.stop()
	mend()

	worker = s.work(bullMQ(), 0)
	s.cure("bull:mail:failed", "BullMQ's failed jobs")

	if n := app.number("count", "waiting-children"); n != 1 {
		t.Fatalf("%d parents wait for their children, want 1", n)
	}
	app.want(1, "count", "failed")
	app.ask("retry")
	s.wantEachRanOnce(big, big+2, worker)
}

// completedLongAgo starts an application on BullMQ that has many old completed jobs, a few recent ones, and a worker.
func completedLongAgo(s *site) (app, worker *process, oldKeys []string) {
	app = s.start(bullMQ())
	app.ask("add", 0, many)
	s.wantEachRanOnce(0, many, s.work(bullMQ(), -60*day))
	oldKeys = s.keys("bull:mail:[0-9]*")
	worker = s.work(bullMQ(), 0)
	app.ask("add", many, many+recent)
	app.await(many+recent, "count", "completed")
	return app, worker, oldKeys
}

// The cure is the same whether one starts from the big key or from the many small ones, which hold most of the memory.
func TestBullMQCompletedJobsGo(t *testing.T) {
	t.Parallel()
	for name, cure := range map[string]func(*site){
		"by the sorted set": func(s *site) { s.cure("bull:mail:completed", "BullMQ's completed jobs") },
		"by the pattern":    func(s *site) { s.curePattern("bull:mail:*", "BullMQ's jobs of the queue mail") },
	} {
		t.Run(name, func(t *testing.T) {
			s := newSite(t)
			app, worker, oldKeys := completedLongAgo(s)
			wantShrunkTo := s.weigh("bull:mail:[0-9c]*", many+recent) // jobs and completed

			stop := app.keepAdding("add", many+recent)
			cure(s)
			end := stop()

			s.wantEachRanOnce(0, end, worker)
			app.want(end-many, "count", "completed")
			app.want(end-many, "whole", "completed")
			s.wantGone(oldKeys...)
			wantShrunkTo(end - many)
		})
	}
}

func TestBullMQEventsAreTrimmed(t *testing.T) {
	s := newSite(t)
	const key = "bull:mail:events"
	length := func() int { return int(redistest.Must(t, s.client.XLen(t.Context(), key)).Val()) }
	app, worker, _ := completedLongAgo(s)
	had := length()
	wantShrunkTo := s.weigh(key, had)

	listener := s.start(bullMQ())
	listener.ask("listen")
	stop := app.keepAdding("add", many+recent)
	s.cure(key, "BullMQ's events")
	end := stop()

	s.wantEachRanOnce(0, end, worker)
	app.want(end, "whole", "completed")
	added := end - many - recent
	listener.await(added, "heard")
	const kept, eventsOfAJob = 1000, 4
	if n := length(); n < kept || n > kept+added*eventsOfAJob {
		t.Errorf("%d events are left after %d more jobs, want the last %d and theirs", n, added, kept)
	}
	wantShrunkTo(length())
}

// Results that are kept for ever get a TTL, and can be read until it ends.
func TestCeleryResultsExpire(t *testing.T) {
	s := newSite(t)
	celery := python("celery")
	app, worker := s.start(celery), s.work(celery, 0)
	app.ask("add", 0, many)
	s.awaitRuns(many)
	s.awaitCount("the number of results", many, func() int { return len(s.keys("celery-task-meta-*")) })
	oldKeys := s.keys("celery-task-meta-*")

	stop := app.keepAdding("add", many)
	s.curePattern("celery-task-meta-*", "Celery's task results")
	end := stop()

	s.wantEachRanOnce(0, end, worker)
	app.want(end, "found", 0, end)
	s.passTime(2 * day)
	s.wantGone(oldKeys...)
}
