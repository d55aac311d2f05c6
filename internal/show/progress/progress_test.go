package progress_test

import (
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/keytamer-dev/keytamer/internal/show/progress"
)

func TestTimeLeftGoesByThePaceOfTheWork(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var out strings.Builder
		printer, state := progress.New(&out), progress.State{Label: "copying", Done: 500, Total: 1000} // as when it resumes
		work := func(seconds int, step int64, note string) {
			for range seconds {
				time.Sleep(time.Second)
				state.Done, state.Note = state.Done+step, note
				printer.Update(state)
			}
		}
		work(10, 10, "")
		work(30, 0, "paused")
		work(10, 10, "")
		for _, want := range []string{"60%  600 of 1,000  40s left\n", "600 of 1,000  paused\n", "70%  700 of 1,000  30s left\n"} {
			if !strings.Contains(out.String(), want) {
				t.Errorf("no line ends in %q:\n%s", want, &out)
			}
		}
	})
}

func TestLongWorkLogsRarelyButTellsOfAPause(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var out strings.Builder
		printer := progress.New(&out)
		for range 3600 {
			time.Sleep(time.Second)
			printer.Update(progress.State{Label: "holding"})
		}
		if lines := strings.Count(out.String(), "\n"); lines < 60 || lines > 150 {
			t.Errorf("an hour took %d lines, want about one a minute", lines)
		}
		out.Reset()
		for range 5 {
			time.Sleep(time.Second)
			printer.Update(progress.State{Label: "holding", Note: "paused"})
		}
		if !strings.Contains(out.String(), "paused") {
			t.Errorf("after 5 s of a pause the log has %q", &out)
		}
	})
}
