package e2e

import (
	"os"
	"testing"
	"time"

	"writ/bus"
	"writ/bus/bustest"
	"writ/bus/datadir"
	"writ/bus/eventlog"
	"writ/events"
	"writ/events/codec"
	"writ/events/logentry"
	"writ/simulation/testutil"
	"writ/simulation/testutil/harness"
)

func TestRetentionIsShortenedOnlyExplicitly(t *testing.T) {
	t.Parallel()
	const long = "audit: {retention: 2555d}"
	w := harness.Start(t, long)
	assertContains(t, w.MustRun("status"), "number 1, retention 2555d")

	testutil.RequireNoError(t, os.Remove(w.ConfigPath))
	w.ConfigPath = ""
	w.Restart()
	assertContains(t, w.MustRun("status"), "retention 2555d")
	w.WriteConfig("rules: [{then: allow}]")
	w.Restart()
	assertContains(t, w.MustRun("status"), "retention 2555d")

	w.WriteConfig("audit: {retention: 30d}")
	w.MustRun("reload")
	assertContains(t, w.MustRun("status"), "number 4, retention 30d")

	// A single node accepts an earlier configuration at startup, without --rollback.
	w.WriteConfig(long)
	w.Restart()
	assertContains(t, w.Run("doctor").Stdout, "number 5, retention 2555d")
}

func TestTokensStayValidAfterClockCorrection(t *testing.T) {
	t.Parallel()
	w := harness.Start(t, "{}")
	w.Stop()
	t.Run("append the record of a start two hours ahead", func(t *testing.T) {
		keys, err := datadir.OpenKeyring(w.DataDir, false)
		testutil.RequireNoError(t, err)
		log, err := bustest.StartStorage(t, bus.Options{Dir: w.DataDir, Keyring: keys}).Logs.Open(t.Context(), 0)
		testutil.RequireNoError(t, err)
		var head logentry.Head
		var record events.Record
		testutil.RequireNoError(t, log.Read(t.Context(), head, eventlog.End, func(entry *logentry.Entry) error {
			records, err := entry.DecodeRecords()
			if err == nil {
				head, record.Rules = entry.Head, records[len(records)-1].Rules
			}
			return err
		}))
		record.Time, record.Command.System = events.Now().Add(2*time.Hour), &events.System{LeaderID: "ahead"}
		record.Events = []events.Event{{Kind: events.TermOpened}}
		_, err = log.Append(t.Context(), head, []logentry.Frame{{Data: codec.Encode(&record)}})
		testutil.RequireNoError(t, err)
	})
	w.Start()
	w.MustRun("approvals")
	w.MustRun("pause", "--effects")
	assertContains(t, w.MustRun("audit", "log", "--until", time.Now().Add(time.Hour).Format(time.RFC3339)), "the clock was set back", "paused calls")
	w.MustRun("audit", "replay")
}
