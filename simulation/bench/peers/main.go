// Command peers benchmarks writ against the alternatives that a team would otherwise use, in one run on one machine. It is a
// separate module, so that writ does not depend on those alternatives.
package main

import (
	"context"
	"encoding/json/v2"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"regexp"
	"syscall"
	"time"
)

// bench holds the settings and results of one benchmark run.
type bench struct {
	// dir holds the data of all systems, so that they use the same disk.
	dir         string
	duration    time.Duration
	roundCount  int
	historySize int
	rowPattern  *regexp.Regexp
	// profileDir, if set, is the directory for profiles of writ.
	profileDir string

	rows    []*row
	closers []func() error
}

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := runBenchmark(ctx)
	if stop(); err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func runBenchmark(ctx context.Context) (err error) {
	if role := os.Getenv(roleEnvName); role != "" {
		return runServer(ctx, role, os.Args[1:])
	}
	b := new(bench)
	flag.DurationVar(&b.duration, "time", 4*time.Second, "the duration of one measurement")
	flag.IntVar(&b.roundCount, "rounds", 3, "the number of measurements of each row")
	flag.IntVar(&b.historySize, "history", 2_000_000, "the number of operations stored for the history rows; 0 skips those rows")
	flag.StringVar(&b.profileDir, "profiles", "", "a directory for profiles of writ: CPU and allocations")
	plotPath := flag.String("plot", "", "a file for an SVG plot of the rates")
	only := flag.String("only", "", "a regular expression that selects the rows to measure, such as 'bus (writ|postgres) 64'")
	flag.Parse()
	if b.rowPattern, err = regexp.Compile(*only); err != nil {
		return err
	}
	if b.dir, err = os.MkdirTemp("", "writ-bench-"); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, b.closeAll(), os.RemoveAll(b.dir)) }()

	ratios := map[string]float64{}
	if err := b.compareSystems(ctx, ratios); err != nil {
		return err
	}
	if b.historySize > 0 && b.rowPattern.MatchString("history") {
		if err := b.measureHistory(ctx, ratios); err != nil {
			return err
		}
	}
	if *plotPath != "" {
		if err := b.writePlot(*plotPath); err != nil {
			return err
		}
	}
	b.printReport(ratios)
	line, err := json.Marshal(ratios, json.Deterministic(true))
	fmt.Println(string(line))
	return err
}

func (b *bench) closeAll() (err error) {
	for ; len(b.closers) > 0; b.closers = b.closers[:len(b.closers)-1] {
		err = errors.Join(err, b.closers[len(b.closers)-1]())
	}
	return err
}
