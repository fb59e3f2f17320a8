// Command sim runs seeds of writ's simulator, and stops at the first violation of an invariant.
package main

import (
	"flag"
	"fmt"
	"maps"
	"os"
	"runtime/debug"
	"slices"
	"time"

	"writ/simulation/sim"
)

func main() {
	var opts sim.Options
	firstSeed := flag.Uint64("from", 1, "the first seed")
	seedCount := flag.Uint64("seeds", 10_000, "the number of seeds to run")
	duration := flag.Duration("for", 0, "run for this duration instead of a fixed number of seeds")
	maxFailures := flag.Int("failures", 1, "stop after this many seeds have failed")
	trace := flag.Bool("trace", false, "print every record and fault")
	printCoverage := flag.Bool("reached", false, "print how often each state, reason, event and fault occurred")
	flag.Func("only", "enable only the checker with this name", func(name string) error {
		if opts.OnlyChecker = sim.Checker(name); !slices.Contains(sim.Checkers, opts.OnlyChecker) {
			return fmt.Errorf("unknown checker %q, expected one of %v", name, sim.Checkers)
		}
		return nil
	})
	flag.Parse()
	if *trace {
		opts.Trace = os.Stdout
	}
	if *printCoverage {
		opts.Coverage = map[string]int{}
	}
	debug.SetGCPercent(800) // A seed's live heap is tiny, so the default setting would collect almost continuously.

	start, seed, failureCount := time.Now(), *firstSeed, 0
	for ; failureCount < *maxFailures && (*duration == 0 && seed-*firstSeed < *seedCount || time.Since(start) < *duration); seed++ {
		if err := sim.Run(seed, opts); err != nil {
			failureCount++
			fmt.Println(err)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(opts.Coverage)) {
		fmt.Printf("%9d %s\n", opts.Coverage[name], name)
	}
	fmt.Printf("seeds %d to %d: %d failed, in %s\n", *firstSeed, seed-1, failureCount, time.Since(start).Round(time.Millisecond))
	if failureCount > 0 {
		os.Exit(1)
	}
}
