package render

import (
	"cmp"
	"math"
	"strconv"

	"writ/events/auditapi"
)

// CountColumnNames names the cells that FormatCounts returns.
var CountColumnNames = []string{"calls", "committed", "failed", "unknown", "refused", "overloaded", "replayed", "needed approval", "queued", "timed out", "median", "p99", "longest", "longest queued"}

// FormatCounts returns one cell for each of CountColumnNames.
func FormatCounts(c auditapi.Counts) (cells []string) {
	for _, count := range []int64{
		c.CallCount, c.CommittedCount, c.FailedCount, c.UnknownCount, c.RefusedCount, c.OverloadedCount, c.ReplayedCount, c.AwaitingApprovalCount, c.QueuedCount, c.TimedOutCount,
	} {
		cells = append(cells, FormatNumber(int(count)))
	}
	for _, millis := range []float64{c.P50Millis, c.P99Millis, c.MaxMillis, c.MaxQueueMillis} {
		cells = append(cells, FormatMillis(millis))
	}
	return cells
}

// FormatMillis rounds millis up: to a tenth below 100, and otherwise to a whole number. Zero, which means no measurement, is "-".
func FormatMillis(millis float64) string {
	switch {
	case millis == 0:
		return "-"
	case millis < 100:
		return strconv.FormatFloat(math.Ceil(math.Round(millis*1000)/100)/10, 'f', 1, 64)
	}
	return FormatNumber(int(math.Ceil(millis)))
}

// CountRow is one row of a table of call counts.
type CountRow struct {
	// Level is total, upstream or tool.
	Level, Name string
	Cells       []string
}

// BuildCountRows returns the row of the total, and then each upstream's row followed by those of its tools.
func BuildCountRows(stats *auditapi.Stats) []CountRow {
	rowsByUpstream := map[string][]CountRow{}
	for _, tool := range stats.Tools {
		rowsByUpstream[tool.Upstream] = append(rowsByUpstream[tool.Upstream], CountRow{"tool", cmp.Or(tool.Tool, "(unknown tool)"), FormatCounts(tool.Counts)})
	}
	rows := []CountRow{{"total", "Total", FormatCounts(stats.Total)}}
	for _, upstream := range stats.Upstreams {
		rows = append(append(rows, CountRow{"upstream", cmp.Or(upstream.Upstream, "(unknown upstream)"), FormatCounts(upstream.Counts)}), rowsByUpstream[upstream.Upstream]...)
	}
	return rows
}
