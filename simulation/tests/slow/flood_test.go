package slow

import (
	"encoding/base64"
	"fmt"
	"math/rand/v2"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"writ/events"
	"writ/simulation/testutil"
	"writ/simulation/testutil/harness"
	"writ/simulation/toolservers/ledger"
)

func TestRefusalFloodHasBoundedDiskUsage(t *testing.T) {
	t.Parallel()
	const senders, perSecond = 4, 5
	w := harness.Start(t, fmt.Sprintf(`
limits: {refusals_per_second: %d}
upstreams: {bank: {url: %q}}
rules: [{tools: [refund], then: deny}, {then: allow}]`, perSecond, ledger.Start(t).URL))
	quiet := w.MintAgentToken("quiet", "agent")
	// Each sender may have one call in flight when the 64 MiB allowance is exhausted. The store's overhead is under 4 KiB for each
	// MiB.
	const large = (64 + senders) * (1<<20 + 4<<10)
	pay := func(token, args string, meta ...string) {
		t.Helper()
		if a := w.CallTool(token, "pay", args, meta...); a.State != events.Committed {
			t.Errorf("an allowed call got %.300s", a.HTTPResponse)
		}
	}
	for _, flood := range []struct {
		name, tool              string
		payloadBytes, callCount int
		// burstBytes is the number of bytes that the limits admit at once, including the store's overhead.
		burstBytes int64
	}{
		{"small", "refund", 1, 6000, 600 << 10},
		{"in the record", "refund", 900, 2000, 700 << 10},
		{"in the payload store", "refund", 1 << 20, 200, large},
		{"replayed", "pay", 1 << 20, 200, large},
	} {
		memo := make([]byte, flood.payloadBytes)
		_, _ = rand.NewChaCha8([32]byte{}).Read(memo) // random, so that compression does not hide the growth
		token, args := w.MintAgentToken(flood.name, "agent"), fmt.Sprintf(`{"id":"1","memo":%q}`, base64.StdEncoding.EncodeToString(memo)[:flood.payloadBytes])
		if flood.tool == "pay" { // The original call is made before the measurement starts.
			pay(token, args, `"writ/key":"k"`)
		}
		before, startTime := testutil.MeasureDirectorySize(filepath.Join(w.DataDir, "log")), time.Now()
		var shed atomic.Int64
		var all sync.WaitGroup
		for range senders {
			all.Go(func() {
				for range flood.callCount / senders {
					if a, err := w.TryCallTool(token, flood.tool, args, `"writ/key":"k"`); err != nil {
						t.Error(err)
					} else if a.Reason == events.Overloaded {
						shed.Add(1)
					}
				}
			})
		}
		all.Wait()
		grown, allowed := testutil.MeasureDirectorySize(filepath.Join(w.DataDir, "log"))-before, flood.burstBytes+int64(time.Since(startTime).Seconds()*2*perSecond)<<10
		if t.Logf("%s: %d of %d were shed, and the log grew by %d KiB", flood.name, shed.Load(), flood.callCount, grown>>10); grown > allowed || shed.Load() == 0 {
			t.Errorf("%s: it may grow by %d KiB", flood.name, allowed>>10)
		}
		// The flood affects neither another subject nor the same subject's small allowed calls.
		pay(quiet, strings.Replace(args, `"1"`, fmt.Sprintf("%q", flood.name), 1))
		pay(token, `{"id":"own"}`)
	}
}
