//go:build unix

package soak

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/keytamer-dev/keytamer/internal/config"
	"github.com/keytamer-dev/keytamer/internal/test/redistest"
)

var (
	wantOperations = flag.Int("soak.operations", 0, "go on until this many operations are checked")
	wantFaults     = flag.Int("soak.faults", 0, "go on until this many faults have fallen; without either total, each form gets one short round")
	limit          = flag.Duration("soak.limit", 2*time.Hour, "fail if the totals are not reached in this time")
	seed           = flag.Uint64("soak.seed", rand.Uint64(), "the seed of the scripts, faults and commands; their timing is the machine's")
	binaries       = flag.String("soak.binaries", "", "keytamer binaries by absolute path, with commas between, of which each process is any (default: one built from this tree, as the hook always is)")
	serverVersion  = flag.String("soak.server", "", "the servers' version, such as valkey-9.1 (default: the one on PATH)")
	clusters       = flag.Int("soak.clusters", 3, "clusters that run side by side")
	sentinels      = flag.Int("soak.sentinels", 2, "Sentinel groups that run beside them")
	pause          = flag.Duration("soak.pause", 25*time.Millisecond, "how long a caller rests between batches, on average")
	onlyForms      = flag.String("soak.form", "", "only the forms that match this regular expression")
	onlyFaults     = flag.String("soak.fault", "", "only the faults that match this regular expression, such as 'SIGSTOP primary, replica in sync'")
	onlySteps      = flag.String("soak.step", "", "only faults at the steps that match this regular expression")
	keepGoing      = flag.Bool("soak.continue", false, "go on after a round has failed")
	verbose        = flag.Bool("soak.verbose", false, "print the diary of each round, not only of one that fails")
)

// allows reports whether a flag's expression matches a name.
func allows(expression, name string) bool { return regexp.MustCompile(expression).MatchString(name) }

// On a busy machine the short form leaves out the faults and the rounds that would begin after these times.
const lastShortFault, lastShortRound = 30 * time.Second, 35 * time.Second

func short() bool { return *wantOperations == 0 && *wantFaults == 0 }

// soak is what the sites share.
type soak struct {
	binaries []string
	totals   *totals
	aim      *aim
	root     *testing.T

	mu     sync.Mutex
	began  time.Time // when the first round did
	rounds int
	played map[int]int // the rounds of each kind of site, by its number of shards
}

func TestSoak(t *testing.T) {
	redistest.Slow(t)
	s := &soak{root: t, binaries: strings.Split(*binaries, ","), totals: &totals{tables: map[string]map[string]int{}},
		aim: &aim{rng: rand.New(rand.NewPCG(*seed, 0)), seen: map[string]float64{}}, played: map[int]int{}}
	if len(chosenForms()) == 0 || !slices.ContainsFunc(allFaults(), func(f fault) bool { return allows(*onlyFaults, f.String()) }) {
		t.Fatal("-soak.form or -soak.fault matches nothing")
	}
	if *binaries == "" {
		s.binaries[0] = filepath.Join(t.TempDir(), "keytamer")
		build := exec.CommandContext(t.Context(), "go", "build", "-buildvcs=false", "-o", s.binaries[0], "github.com/keytamer-dev/keytamer/cmd/keytamer")
		if output, err := build.CombinedOutput(); err != nil {
			t.Fatalf("build keytamer: %v\n%s", err, output)
		}
	}
	var sites sync.WaitGroup // t.Parallel would run no more of them than there are cores, and they mostly wait
	for i := range *clusters + *sentinels {
		name, start := fmt.Sprint("cluster", i), startCluster
		if i >= *clusters {
			name, start = fmt.Sprint("sentinel", i), startSentinel
		}
		sites.Go(func() { t.Run(name, func(t *testing.T) { s.runSite(t, start) }) })
	}
	sites.Wait()
	t.Logf("the totals of the seed %d, after %s:\n%s", *seed, time.Since(epoch).Round(time.Second), s.totals)
	if !t.Failed() && !s.reached() {
		t.Errorf("the totals were not reached in %s", *limit)
	}
}

func chosenForms() []form {
	return slices.DeleteFunc(slices.Clone(forms), func(f form) bool { return !allows(*onlyForms, f.name) })
}

func (s *soak) runSite(t *testing.T, start func(*site) manager) {
	site := &site{soak: s, t: t, dir: t.TempDir()}
	site.manager = start(site)
	for _, shard := range site.shards {
		site.awaitReplica(shard)
	}
	site.settle()
	site.openDoors()
	for f, number := s.next(site); number > 0; f, number = s.next(site) {
		site.play(f, number)
	}
}

func (s *soak) halted() bool { return s.root.Failed() && !*keepGoing }

func (s *soak) reached() bool {
	return s.totals.sum(operationsByForm) >= *wantOperations && s.totals.sum(faultsByKind) >= *wantFaults
}

// next returns the form and the number of a site's next round, or 0 if it is to stop.
func (s *soak) next(site *site) (form, int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.rounds == 0 {
		s.began = time.Now()
	}
	if s.halted() || time.Since(s.began) > *limit || !short() && s.reached() || short() && time.Since(s.began) > lastShortRound {
		return form{}, 0
	}
	// Only a cluster can spread a key. The short form leaves all other keys to the Sentinels, to be done sooner.
	fitting := slices.DeleteFunc(chosenForms(), func(f form) bool {
		if len(site.shards) == 1 {
			return f.placement == config.Spread
		}
		return f.placement == config.Together && short() && *sentinels > 0
	})
	played := s.played[len(site.shards)]
	if len(fitting) == 0 || short() && played == len(fitting) {
		return form{}, 0
	}
	s.played[len(site.shards)]++
	s.rounds++
	first := int(*seed % uint64(len(fitting))) // so that a short run on a busy machine does not always leave out the same
	return fitting[(first+played)%len(fitting)], s.rounds
}

// wantsFault reports whether the next stage is to have a fault. The short form has few, and none once its time is short.
func (r *round) wantsFault() bool {
	if !short() {
		return !r.halted()
	}
	return r.faults < 3 && time.Since(r.began) < lastShortFault
}
