package eventlog_test

import (
	"context"
	"errors"
	"testing"

	"writ/bus"
	"writ/bus/bustest"
	"writ/bus/eventlog"
	"writ/events/logentry"
	"writ/simulation/testutil"
)

// publishAttempt is one intercepted publish of Append.
type publishAttempt struct {
	number int
	// send performs this attempt, sendFirst the first attempt, and appendOther another writer's append.
	send, sendFirst, appendOther func() error
}

func TestAppendResolvesTimeout(t *testing.T) {
	simulateTimeout := func(steps ...func() error) error {
		for _, step := range steps {
			testutil.RequireNoError(t, step())
		}
		return context.DeadlineExceeded
	}
	for name, tc := range map[string]struct {
		handleAttempt func(publishAttempt) error
		wantRecord    string
		wantErr       error
	}{
		"lost acknowledgement": {wantRecord: "own", handleAttempt: func(a publishAttempt) error { return simulateTimeout(a.send) }},
		"lost request": {wantRecord: "own", handleAttempt: func(a publishAttempt) error {
			if a.number < 3 {
				return simulateTimeout()
			}
			return a.send()
		}},
		"delayed request": {wantRecord: "own", handleAttempt: func(a publishAttempt) error {
			if a.number == 1 {
				return simulateTimeout()
			}
			testutil.RequireNoError(t, a.sendFirst())
			return a.send()
		}},
		"concurrent writer": {wantRecord: "other", wantErr: eventlog.ErrConflict, handleAttempt: func(a publishAttempt) error {
			return simulateTimeout(a.appendOther)
		}},
	} {
		t.Run(name, func(t *testing.T) {
			storage := bustest.StartStorage(t, bus.Options{})
			log := storage.OpenLog(t)
			var attempt publishAttempt
			var isOtherWriter bool
			attempt.appendOther = func() error {
				isOtherWriter = true
				_, err := log.Append(t.Context(), logentry.Head{}, bustest.NewFrames("other"))
				return err
			}
			storage.Logs.InterceptAppends(func(send func() error) error {
				if isOtherWriter {
					return send()
				}
				if attempt.number, attempt.send = attempt.number+1, send; attempt.number == 1 {
					attempt.sendFirst = send
				}
				return tc.handleAttempt(attempt)
			})
			appendedHead, err := log.Append(t.Context(), logentry.Head{}, bustest.NewFrames("own"))
			if !errors.Is(err, tc.wantErr) {
				t.Fatalf("got %v, want %v", err, tc.wantErr)
			}
			head, err := log.ReadHead(t.Context())
			testutil.RequireNoError(t, err)
			e, err := log.Get(t.Context(), 1)
			testutil.RequireNoError(t, err)
			if head.Seq != 1 || string(e.Frames[0].Data) != tc.wantRecord || (appendedHead == head) != (tc.wantErr == nil) {
				t.Fatalf("got %d entries starting with %q, and Append returned entry %d; want only %q", head.Seq, e.Frames[0].Data, appendedHead.Seq, tc.wantRecord)
			}
		})
	}
}

func TestAppendReportsNoConflictWithoutEntry(t *testing.T) {
	storage := bustest.StartStorage(t, bus.Options{})
	log := storage.OpenLog(t)
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	attemptCount := 0
	storage.Logs.InterceptAppends(func(func() error) error {
		if attemptCount++; attemptCount == 3 {
			cancel()
		}
		return context.DeadlineExceeded
	})
	if _, err := log.Append(ctx, logentry.Head{}, nil); !errors.Is(err, context.Canceled) || errors.Is(err, eventlog.ErrConflict) {
		t.Fatalf("got %v, want %v", err, context.Canceled)
	}
}

func TestScanRetriesStaleNotFound(t *testing.T) {
	storage := bustest.StartStorage(t, bus.Options{StaleReadTimeout: testutil.WaitTimeout})
	log := storage.OpenLog(t)
	// Like a deposed leader, the server reports entry 1 as missing, for more requests than would confirm a loss.
	requests := storage.ObserveRequests(t, "$JS.API.STREAM.MSG.GET.>")
	appendResult := make(chan error, 1)
	go func() {
		for range 4 {
			_, _ = requests.NextMsgWithContext(t.Context())
		}
		_, err := log.Append(t.Context(), logentry.Head{}, bustest.NewFrames("late"))
		appendResult <- err
	}()
	var got string
	testutil.RequireNoError(t, log.Scan(t.Context(), 1, 1, func(e *logentry.Entry) error { got = string(e.Frames[0].Data); return nil }))
	testutil.RequireNoError(t, <-appendResult)
	if got != "late" {
		t.Fatalf("got entry %q, want %q", got, "late")
	}
}
