package main

import (
	"cmp"
	"context"
	"encoding/csv"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/keytamer-dev/keytamer/internal/find/report/render"
	"github.com/keytamer-dev/keytamer/internal/keyname"
	"github.com/keytamer-dev/keytamer/internal/watch/ledger"
)

func (c *ledgerCommand) newExport() *cobra.Command {
	cmd := &cobra.Command{Use: "export", Short: "Write every entry, in any state, as CSV or JSON lines",
		Example: "  keytamer ledger export --owner growth > growth.csv", Args: exactArgs(0)}
	format, query := "csv", c.queryFlags(cmd)
	choiceFlag(cmd, &format, "format", "output format", "csv", "jsonl")
	return c.runs(cmd, func(ctx context.Context, _ []string) error {
		if format == "jsonl" {
			encoder := render.Encoder(c.out, false)
			return c.book.Each(ctx, query(), func(e *ledger.Entry) error { return encoder.Encode(e) })
		}
		out := csv.NewWriter(c.out)
		_ = out.Write(strings.Fields(entryColumns)) // it is buffered, and Error tells
		if err := c.book.Each(ctx, query(), func(e *ledger.Entry) error { return out.Write(entryCells(e)) }); err != nil {
			return err
		}
		out.Flush()
		return out.Error()
	})
}

const entryColumns = `id target db key state big hot harm owner type elements memory_bytes qps elements_per_day bytes_per_day
	next_line next_line_at last_access first_seen last_seen seen_by waived_until waiver_reason`

// entryCells returns the entryColumns of an entry. What is unknown is empty.
func entryCells(e *ledger.Entry) []string {
	text := func(s string) string { return render.Cell(keyname.Escape(s)) }
	number := func(known bool, value float64) string {
		if !known {
			return ""
		}
		return strings.TrimSuffix(strconv.FormatFloat(value, 'f', 1, 64), ".0")
	}
	when := func(t time.Time) string {
		if t.IsZero() {
			return ""
		}
		return t.Format(time.RFC3339)
	}
	growth, next, waiver := cmp.Or(e.Growth, &ledger.Growth{}), cmp.Or(e.Next, &ledger.Forecast{}), cmp.Or(e.Waiver, &ledger.Waiver{})
	line := ""
	if e.Next != nil {
		line = e.Next.String()
	}
	return []string{strconv.FormatInt(e.ID, 10), text(e.Target), strconv.Itoa(e.DB), render.Cell(e.Key), string(e.State),
		strconv.FormatBool(e.Big), strconv.FormatBool(e.Hot), number(true, e.Harm), text(e.Owner), render.Cell(e.Type),
		number(e.Elements.Known(), float64(e.Elements)), number(e.MemoryBytes.Known(), float64(e.MemoryBytes)), number(e.Rate != nil, cmp.Or(e.Rate, &ledger.Rate{}).QPS),
		number(e.Growth != nil, growth.ElementsPerDay), number(e.Growth != nil, growth.BytesPerDay), line, when(next.At),
		when(e.LastAccess), when(e.FirstSeen), when(e.LastSeen), strings.Join(e.SeenBy(), " "), when(waiver.Until), text(waiver.Reason)}
}
