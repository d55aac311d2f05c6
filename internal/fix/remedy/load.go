package remedy

import (
	"context"
	"sync"
	"time"

	"github.com/keytamer-dev/keytamer/internal/fix/plan"
)

// loadSample is the longest look at a key's traffic before a split. A rate that matters shows within it.
const loadSample = 2 * time.Second

// WeighLoad makes the move decline the split of one key if that would only raise a server's load.
func (m Move) WeighLoad(ctx context.Context) {
	if m.Subject.Pattern || m.Sample == 0 {
		return
	}
	m.Layout.Load = sync.OnceValues(func() (*plan.Usage, error) {
		return m.Planner.Survey(ctx, m.Subject.Name, false, min(m.Sample, loadSample))
	})
}
