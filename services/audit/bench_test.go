//go:build unix

package audit

import (
	"bufio"
	"bytes"
	"cmp"
	"flag"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"writ/bus/datadir"
	"writ/bus/eventlog"
	"writ/events"
	"writ/events/auditapi"
	"writ/events/logentry"
	"writ/projections"
	"writ/simulation/testutil"
)

var (
	benchOpCount = flag.Int("ops", 1_000_000, "number of operations in the log of BenchmarkAudit")
	benchDataDir = flag.String("data", "", "new data directory in which to retain that log, for use with writ serve")
)

// runWithCPUTime runs a sub-benchmark and also reports the CPU time of the whole process, including NATS. CPU time depends less on
// other load than wall time does.
func runWithCPUTime(b *testing.B, name string, run func(*testing.B)) {
	readCPUTime := func() time.Duration {
		var usage syscall.Rusage
		testutil.Must(0, syscall.Getrusage(syscall.RUSAGE_SELF, &usage))
		return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
	}
	b.Run(name, func(b *testing.B) {
		before := readCPUTime()
		run(b)
		b.ReportMetric(toMillis(readCPUTime()-before)/float64(b.N), "cpu-ms/op")
	})
}

// BenchmarkAudit runs all sub-benchmarks on one log, because writing the log is slow.
func BenchmarkAudit(b *testing.B) {
	dir := cmp.Or(*benchDataDir, b.TempDir())
	f := newFixtureInDir(b, dir, testutil.Must(datadir.OpenKeyring(dir, true)))
	f.switchToFormat2()
	opCount := *benchOpCount
	ops := f.commitRefunds(opCount, 1000)
	reportRecordRate := func(b *testing.B) { b.ReportMetric(float64(2*opCount*b.N)/b.Elapsed().Seconds(), "records/s") }
	path := filepath.Join(b.TempDir(), "export")
	testutil.Must(0, os.WriteFile(path, f.fetchExport(operator, auditapi.Query{}), 0o600))

	var entries []*logentry.Entry
	testutil.Must(0, f.log.Read(b.Context(), logentry.Head{}, eventlog.End, func(e *logentry.Entry) error { entries = append(entries, e); return nil }))
	runWithCPUTime(b, "index", func(b *testing.B) {
		size := 0
		for b.Loop() {
			store := projections.MemoryStore{}
			x := testutil.Must(openIndex(0, f.log, store))
			x.tagger, size = newTagger(f.keys), 0
			for _, e := range entries {
				testutil.Must(0, x.indexEntry(b.Context(), e))
			}
			for _, row := range store {
				size += len(row)
			}
		}
		reportRecordRate(b)
		b.ReportMetric(float64(size)/float64(opCount), "bytes/effect")
	})
	clear(entries)
	runWithCPUTime(b, "verify/file", func(b *testing.B) {
		for b.Loop() {
			file := testutil.Must(os.Open(path))
			testutil.Must(f.newVerifier().Verify(bufio.NewReader(file)))
			testutil.Must(0, file.Close())
		}
		reportRecordRate(b)
	})
	f.startService(f.service)
	c := NewClient(f.bus.Conn())
	runWithCPUTime(b, "verify/live", func(b *testing.B) {
		for b.Loop() {
			testutil.Must(f.newVerifier().FetchAndVerify(b.Context(), c, operator, auditapi.Query{}, io.Discard))
		}
		reportRecordRate(b)
	})
	for name, filter := range map[string]func(i int) auditapi.Filter{
		"newest":    func(int) auditapi.Filter { return auditapi.Filter{} },
		"subject":   func(i int) auditapi.Filter { return auditapi.Filter{Subject: fmt.Sprint("user", i%1000)} },
		"scattered": func(int) auditapi.Filter { return auditapi.Filter{Subject: "rare"} },
		"trace":     func(i int) auditapi.Filter { return auditapi.Filter{Trace: deriveTraceID(fmt.Sprint("bulk", i))} },
		"object": func(i int) auditapi.Filter {
			return auditapi.Filter{Tenant: "acme", Object: fmt.Sprint("order:bulk", i&^1)}
		},
		"time": func(i int) auditapi.Filter {
			return auditapi.Filter{Until: f.decider.State.FindOp(ops[i]).Created, Tool: "refund"}
		},
		"nothing": func(int) auditapi.Filter { return auditapi.Filter{Tool: "refund", State: events.Failed} },
	} {
		runWithCPUTime(b, "page/"+name, func(b *testing.B) {
			var maxLatency time.Duration // the first page is read with a cold JetStream cache
			for i := 1; b.Loop(); i++ {
				startTime := time.Now()
				page := testutil.Must(c.Search(b.Context(), operator, auditapi.Query{Filter: filter(i * 104729 % opCount), NewestFirst: true, Limit: 50}))
				if (len(page.Records) == 0) != (name == "nothing") {
					b.Fatalf("got %d records, want none only for the filter that matches nothing", len(page.Records))
				}
				maxLatency = max(maxLatency, time.Since(startTime))
			}
			b.ReportMetric(toMillis(maxLatency), "slowest-ms")
		})
	}
	runWithCPUTime(b, "explain", func(b *testing.B) {
		for i := 1; b.Loop(); i++ {
			testutil.Must(c.Explain(b.Context(), operator, ops[i*104729%opCount]))
		}
	})
	runWithCPUTime(b, "receipt", func(b *testing.B) {
		var receipt bytes.Buffer
		var maxLatency time.Duration
		for i := 1; b.Loop(); i++ {
			receipt.Reset()
			startTime := time.Now()
			testutil.Must(0, c(b.Context(), operator, &auditapi.Request{Topic: auditapi.TopicReceipt, Op: ops[i*104729%opCount]}, &receipt))
			maxLatency = max(maxLatency, time.Since(startTime))
		}
		b.ReportMetric(toMillis(maxLatency), "slowest-ms")
		b.ReportMetric(float64(receipt.Len()), "bytes")
		testutil.Must(f.newVerifier().VerifyReceipt(&receipt))
	})
	runWithCPUTime(b, "stats", func(b *testing.B) {
		for b.Loop() {
			testutil.Must(auditapi.Fetch[auditapi.Stats](b.Context(), c, operator, &auditapi.Request{Topic: auditapi.TopicStats}))
		}
	})
	runWithCPUTime(b, "replay", func(b *testing.B) {
		for b.Loop() {
			if summary := testutil.Must(c.WatchReplay(b.Context(), operator, &auditapi.Request{Topic: auditapi.TopicReplay}, func(*auditapi.ReplayUpdate) error { return nil })).Summary; summary.SameCount != summary.RecordCount {
				b.Fatalf("got summary %+v, want every decision the same", summary)
			}
		}
		reportRecordRate(b)
	})
}
