// Command features benchmarks each feature of the built writ over each protocol that offers it, with small and large inputs. It
// compares each result with the same work done without writ, ranks the overheads, and flags costs that grow faster than their
// input.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"regexp"
	"strings"
	"syscall"
	"time"

	"writ/simulation/toolservers/bulk"
)

// scenarios lists all scenarios. Each runs against its own writ server.
var scenarios = []struct {
	name string
	run  func(*fixture)
}{
	{"start", measureStartup}, {"commands", measureCommands}, {"calls", measureCalls}, {"payloads", measurePayloads}, {"retail", measureRetailTasks}, {"plans", measurePlans},
	{"waiting", measurePendingApprovals}, {"grants", measureGrants}, {"tenants", measureTenants}, {"hot", measureHotObject}, {"history", measureHistory}, {"replicas", measureReplicas},
	{"memory", measureMemory}, {"connect", measureHostStart}, {"people", measurePeople},
}

func main() {
	if len(os.Args) == 2 && os.Args[1] == bulkServerArgument {
		if bulk.ServeStdio(os.Stdin, os.Stdout) != nil {
			os.Exit(1)
		}
		return
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := runScenarios(ctx)
	if stop(); err != nil {
		fmt.Fprintln(os.Stderr, "features:", err)
		os.Exit(1)
	}
}

func runScenarios(ctx context.Context) error {
	rowDuration := flag.Duration("time", 300*time.Millisecond, "the minimum duration for which each row is repeated")
	only := flag.String("only", "", "SCENARIO or SCENARIO/ROW, both regular expressions, such as 'payloads/result.* bus'")
	flag.Parse()
	scenarioPattern, rowPattern, _ := strings.Cut(*only, "/")
	scenarioRegexp, scenarioErr := regexp.Compile(scenarioPattern)
	rowRegexp, rowErr := regexp.Compile(rowPattern)
	err := errors.Join(scenarioErr, rowErr)
	if err != nil {
		return err
	}
	r, start := new(report), time.Now()
	r.printHeader()
	for _, s := range scenarios {
		if scenarioRegexp.MatchString(s.name) && ctx.Err() == nil {
			f := &fixture{scenarioName: s.name, report: r, rowPattern: rowRegexp, rowDuration: *rowDuration}
			if failure := f.runScenario(ctx, s.run); failure != nil {
				err = errors.Join(err, fmt.Errorf("%s: %w", s.name, failure))
			}
		}
	}
	r.printSummary(time.Since(start))
	return errors.Join(err, ctx.Err())
}
