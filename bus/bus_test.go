package bus_test

import (
	"context"
	"errors"
	"math"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-io/nats.go"

	"writ/bus"
	"writ/bus/bustest"
	"writ/bus/datadir"
	"writ/events/keyring"
	"writ/simulation/testutil"
)

func TestStartReportsCause(t *testing.T) {
	lockedDir := t.TempDir()
	running := bustest.StartBus(t, bus.Options{Dir: lockedDir})
	for _, tc := range []struct {
		name    string
		opts    bus.Options
		wantErr string
	}{
		{"locked directory", bus.Options{Dir: lockedDir}, datadir.ErrLocked.Error()},
		{"port in use", bus.Options{Dir: t.TempDir(), Listen: strings.TrimPrefix(running.URL(), "nats://")}, "listening on port"},
		{"non-loopback address without TLS", bus.Options{Dir: t.TempDir(), Listen: ":0"}, "without TLS"},
		{"malformed address", bus.Options{Dir: t.TempDir(), Listen: "4222"}, "listen address"},
	} {
		t.Run(tc.name, func(t *testing.T) {
			tc.opts.Keyring = keyring.New()
			_, err := bus.Start(t.Context(), tc.opts)
			bustest.RequireErrorContains(t, err, tc.wantErr)
		})
	}
}

func TestNilVerifyRejectsCallers(t *testing.T) {
	b := bustest.StartBus(t, bus.Options{})
	if _, err := nats.Connect(b.URL(), nats.Token("any"), nats.Timeout(testutil.WaitTimeout)); !errors.Is(err, nats.ErrAuthorization) {
		t.Fatalf("Connect: got %v, want %v", err, nats.ErrAuthorization)
	}
}

func TestHasCapacityComparesFreeDiskSpace(t *testing.T) {
	for minFreeBytes, want := range map[uint64]bool{1: true, math.MaxUint64: false} {
		if got := bustest.StartBus(t, bus.Options{MinFreeBytes: minFreeBytes}).HasCapacity(); got != want {
			t.Errorf("HasCapacity with MinFreeBytes %d: got %v, want %v", minFreeBytes, got, want)
		}
	}
}

func TestHasCapacityFollowsFileErrorImmediately(t *testing.T) {
	b := bustest.StartBus(t, bus.Options{MinFreeBytes: 1})
	for _, fileError := range []error{nil, errors.New("file too large"), nil} {
		b.DataDir().SetFileError("head", fileError)
		if got, want := b.HasCapacity(), b.CheckStorage() == nil; got != want || want != (fileError == nil) {
			t.Errorf("with the file error %v: HasCapacity is %v, and CheckStorage returns %v", fileError, got, b.CheckStorage())
		}
	}
}

func TestRetryStaleReadClassifiesErrors(t *testing.T) {
	errNotFound, errPermanent := errors.New("not found"), errors.New("permanent")
	streams := bustest.StartBus(t, bus.Options{}).Streams()
	for _, tc := range []struct {
		name string
		// results are the errors of consecutive attempts, all of which must be made.
		results []error
		wantErr error
	}{
		{"success", []error{nil}, nil},
		{"transient errors", []error{nats.ErrTimeout, bus.ErrStaleResponse, nil}, nil},
		{"permanent error", []error{nats.ErrTimeout, errPermanent}, errPermanent},
		{"unconfirmed not-found", []error{errNotFound, errNotFound, nil}, nil},
		{"confirmed not-found", []error{errNotFound, errNotFound, errNotFound}, errNotFound},
	} {
		t.Run(tc.name, func(t *testing.T) {
			attemptCount := 0
			_, err := bus.RetryStaleRead(t.Context(), streams, errNotFound, func(ctx context.Context) (any, error) {
				if _, hasDeadline := ctx.Deadline(); !hasDeadline || attemptCount == len(tc.results) {
					t.Fatalf("attempt %d of %d: has deadline %v, want true", attemptCount+1, len(tc.results), hasDeadline)
				}
				attemptCount++
				return nil, tc.results[attemptCount-1]
			})
			if !errors.Is(err, tc.wantErr) || attemptCount != len(tc.results) {
				t.Errorf("got %v after %d attempts, want %v after %d", err, attemptCount, tc.wantErr, len(tc.results))
			}
		})
	}
}

func TestSessionStoreTakeSucceedsOnce(t *testing.T) {
	store, err := bustest.StartBus(t, bus.Options{}).OpenSessionStore(t.Context())
	testutil.RequireNoError(t, err)
	testutil.RequireNoError(t, store.Put(t.Context(), "link", []byte("dana"), time.Hour))
	var group sync.WaitGroup
	var successCount atomic.Int32
	for range 16 {
		group.Go(func() {
			if value, err := store.Take(t.Context(), "link"); err != nil {
				t.Error(err)
			} else if value != nil {
				successCount.Add(1)
			}
		})
	}
	group.Wait()
	if got := successCount.Load(); got != 1 {
		t.Errorf("got %d successful calls of Take, want 1", got)
	}
	if value, err := store.Get(t.Context(), "link"); value != nil || err != nil {
		t.Errorf("Get after Take: got %q, %v; want nil, nil", value, err)
	}
}

func BenchmarkStart(b *testing.B) {
	opts := bus.Options{Dir: b.TempDir()}
	for b.Loop() {
		storage := bustest.StartStorage(b, opts)
		storage.OpenLog(b)
		testutil.RequireNoError(b, storage.Close())
	}
}
