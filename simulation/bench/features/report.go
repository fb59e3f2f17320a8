package main

import (
	"cmp"
	"fmt"
	"os"
	"runtime"
	"slices"
	"strings"
	"time"
)

const (
	// growthTolerance is the factor by which a cost may outgrow its input before the row is flagged.
	growthTolerance = 2
	// maxRankedRows is the length of the list of highest overheads.
	maxRankedRows = 20
)

// measurement is a row's cost through writ, and its cost without writ.
type measurement struct {
	scenarioName    string
	row             row
	viaWrit, direct cost
}

func (m measurement) String() string { return m.scenarioName + "/" + m.row.String() }

// computeOverhead returns the ratio of CPU time with writ to CPU time without it. Other load on the machine affects this less than
// it affects wall times.
func (m measurement) computeOverhead() float64 {
	return divideDurations(m.viaWrit.cpuTime, m.direct.cpuTime)
}

func divideDurations(a, b time.Duration) float64 {
	if b == 0 {
		return 0
	}
	return float64(a) / float64(b)
}

func toMilliseconds(d time.Duration) float64 { return d.Seconds() * 1000 }

type report struct {
	measurements []measurement
	warnings     []string
}

func describeMachine() string {
	load, _ := os.ReadFile("/proc/loadavg") // The file exists only on Linux.
	return fmt.Sprintf("%d cores, load average %.17s", runtime.NumCPU(), strings.TrimSpace(string(load)))
}

func (*report) printHeader() {
	fmt.Printf("%s\nIn ms: the median wall time and the mean CPU time of writ's processes, then the same for direct calls to the tool server.\n\n", describeMachine())
	fmt.Printf("%-56s %10s %10s %10s %10s %7s %7s\n", "", "time", "CPU", "direct", "direct CPU", "time ×", "CPU ×")
}

func (r *report) addNote(text string, isWarning bool) {
	if fmt.Println(text); isWarning {
		r.warnings = append(r.warnings, text)
	}
}

func (r *report) addMeasurement(m measurement) {
	fmt.Printf("%-56s %10.2f %10.2f", m, toMilliseconds(m.viaWrit.wallTime), toMilliseconds(m.viaWrit.cpuTime))
	if m.direct.wallTime > 0 {
		fmt.Printf(" %10.2f %10.2f %7.1f %7.1f", toMilliseconds(m.direct.wallTime), toMilliseconds(m.direct.cpuTime), divideDurations(m.viaWrit.wallTime, m.direct.wallTime), m.computeOverhead())
	}
	fmt.Println()
	if maxLatency := m.row.maxLatency; maxLatency > 0 && m.viaWrit.wallTime > maxLatency {
		r.warnings = append(r.warnings, fmt.Sprintf("%s took %.0f ms, expected under %s", m, toMilliseconds(m.viaWrit.wallTime), maxLatency))
	}
	for _, smaller := range slices.Backward(r.measurements) {
		if smaller.scenarioName == m.scenarioName && smaller.row.name == m.row.name {
			inputGrowth := float64(max(m.row.inputSize, 1)) / float64(max(smaller.row.inputSize, 1))
			if costGrowth := divideDurations(m.viaWrit.cpuTime, smaller.viaWrit.cpuTime); costGrowth > growthTolerance*inputGrowth {
				r.warnings = append(r.warnings, fmt.Sprintf("%s costs %.1f times as much as %s, for %.0f times the input", m, costGrowth, smaller.row, inputGrowth))
			}
			break
		}
	}
	r.measurements = append(r.measurements, m)
}

func (r *report) printSummary(elapsed time.Duration) {
	ranking := slices.DeleteFunc(slices.Clone(r.measurements), func(m measurement) bool { return m.computeOverhead() == 0 })
	slices.SortFunc(ranking, func(a, b measurement) int { return cmp.Compare(b.computeOverhead(), a.computeOverhead()) })
	fmt.Println("\nHighest overheads, as the ratio of CPU time with writ to CPU time without it:")
	for _, m := range ranking[:min(len(ranking), maxRankedRows)] {
		fmt.Printf("%7.1f  %s\n", m.computeOverhead(), m)
	}
	fmt.Printf("\nRows that miss a target or grow faster than their input: %d\n", len(r.warnings))
	for _, text := range r.warnings {
		fmt.Println(" ", text)
	}
	fmt.Printf("\n%d rows in %s; %s\n", len(r.measurements), elapsed.Round(time.Second), describeMachine())
}
