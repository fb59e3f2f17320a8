// Command chaos runs writ and three NATS servers as real processes under load, and injects faults. It checks that no
// effect ran twice, no acknowledged record was lost and no effect started under a revoked grant. It requires Linux.
//
//	chaos [flags]            inject a sequence of faults
//	chaos [flags] scale      compare the throughput of four executors with that of one
//	chaos [flags] cost       measure the CPU time and disk space of one effect
//	chaos [flags] overload   send a node ten times the load that it can serve
//
// Each mode prints one JSON object on standard output, and its progress on standard error.
package main

import (
	"cmp"
	"context"
	"encoding/json/v2"
	"flag"
	"fmt"
	"log"
	"math/rand/v2"
	"os"
	"os/signal"
	"regexp"
	"slices"
	"syscall"
	"time"
)

func main() {
	var opts faultRunOptions
	flag.Uint64Var(&opts.seed, "seed", rand.Uint64N(1e9), "selects the faults and their targets; it does not determine the processes' timing")
	flag.IntVar(&opts.faultCount, "faults", 0, "the number of faults (default: one of each kind)")
	faultPattern := regexp.MustCompile("")
	flag.TextVar(faultPattern, "only", faultPattern, "a regular expression for the names of the faults to use")
	flag.IntVar(&opts.minOperations, "operations", 0, "continue until this number of operations has received a response")
	flag.IntVar(&opts.maxInFlight, "in-flight", 256, "the maximum number of calls in flight")
	flag.Float64Var(&opts.maxRate, "rate", 500, "the maximum number of calls per second")
	duration := flag.Duration("length", 10*time.Second, "the duration of each measurement in the modes cost, scale and overload")
	flag.Parse()
	log.SetFlags(log.Ltime)
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	switch flag.Arg(0) {
	case "":
		opts.faultKinds = slices.DeleteFunc(slices.Clone(allFaults), func(f fault) bool { return !faultPattern.MatchString(f.name) })
		if len(opts.faultKinds) == 0 {
			log.Fatalf("-only %q matches no fault name", faultPattern)
		}
		opts.faultCount = cmp.Or(opts.faultCount, len(opts.faultKinds))
		log.Printf("seed %d", opts.seed)
		printReport(runFaults(ctx, opts))
	case "scale":
		printReport(measureScale(ctx, *duration))
	case "cost":
		printReport(measureCost(ctx, *duration))
	case "overload":
		printReport(measureOverload(ctx, *duration))
	default:
		log.Fatalf("unknown mode %q: expected cost, scale, overload or no argument after the flags", flag.Arg(0))
	}
}

func printReport[T any](report *T, err error) {
	if err != nil {
		log.Fatal(err)
	}
	text, err := json.Marshal(report, json.Deterministic(true))
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(string(text))
}
