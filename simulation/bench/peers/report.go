package main

import (
	"fmt"
	"os"
	"slices"
	"text/tabwriter"
)

type metric int

const (
	metricRate metric = iota
	metricP50
	metricP99
	metricCPU
	metricMemory
	metricDiskUsage
	metricCount
)

type measurement [metricCount]float64

// row holds the measurements of one system with one caller count.
type row struct {
	name        string
	callerCount int
	runs        []measurement
}

func (b *bench) addRow(name string, callerCount int) *row {
	r := &row{name: name, callerCount: callerCount}
	b.rows = append(b.rows, r)
	return r
}

func (r *row) addMeasurement(m measurement) {
	r.runs = append(r.runs, m)
	fmt.Fprintf(os.Stderr, "%-26s %7.0f/s  p50 %6.2f ms  p99 %6.2f ms  %5.0f µs CPU\n", r.name, m[metricRate], m[metricP50], m[metricP99], m[metricCPU])
}

func (r *row) listSortedValues(f metric) (values []float64) {
	for _, m := range r.runs {
		values = append(values, m[f])
	}
	slices.Sort(values)
	return values
}

// computeMedian returns the median of f for the row name, or zero if that row was not measured.
func (b *bench) computeMedian(name string, f metric) float64 {
	i := slices.IndexFunc(b.rows, func(r *row) bool { return r.name == name })
	if i < 0 {
		return 0
	}
	values := b.rows[i].listSortedValues(f)
	return values[len(values)/2]
}

var targets = []struct {
	name      string
	bound     float64
	isMinimum bool
}{
	{"bus_vs_postgres", 2, true}, {"bus_vs_dbos", 10, true}, {"deep_vs_shallow", 0.75, true},
	{"mcp_vs_gateway_postgres", 2, true}, {"mcp_vs_plain_gateway", 1, true},
	{"lone_p50_vs_postgres", 1.5, false}, {"p99_vs_postgres", 1, false},
	{"quota_vs_plain", 0.9, true}, {"rate_at_10x_history", 0.9, true}, {"memory_at_10x_history", 1.5, false}, {"rebuild_vs_write", 10, true},
}

func (b *bench) printReport(ratios map[string]float64) {
	w := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	_, _ = fmt.Fprintln(w, "\nrow\tper second (min-max)\tp50 ms\tp99 ms\tCPU µs\tmemory MB\tbytes stored")
	for _, r := range b.rows {
		rates, getMedian := r.listSortedValues(metricRate), func(f metric) float64 { return b.computeMedian(r.name, f) }
		_, _ = fmt.Fprintf(w, "%s\t%.0f (%.0f-%.0f)\t%.2f\t%.2f\t%.0f\t%.0f\t%.0f\n",
			r.name, getMedian(metricRate), rates[0], rates[len(rates)-1], getMedian(metricP50), getMedian(metricP99), getMedian(metricCPU), getMedian(metricMemory), getMedian(metricDiskUsage))
	}
	_ = w.Flush()
	fmt.Println()
	for _, t := range targets {
		if ratio, isMeasured := ratios[t.name]; isMeasured && (t.isMinimum && ratio < t.bound || !t.isMinimum && ratio > t.bound) {
			fmt.Printf("missed: %s is %g, and its target is %g\n", t.name, ratio, t.bound)
		}
	}
}
