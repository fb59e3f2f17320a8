package inflight

import (
	"bytes"
	"context"
	"crypto/rand"
	"io"
	"os"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

var ann, bob, eve = Owner{"a", "ann"}, Owner{"a", "bob"}, Owner{"e", "eve"}

func TestPoolReservesCapacityForOtherOwners(t *testing.T) {
	p := newPool(800)
	count := 0
	for p.tryAcquire(ann, 100) != nil {
		count++
	}
	if count != 6 || p.tryAcquire(bob, 100) == nil || p.tryAcquire(bob, 50) != nil {
		t.Fatalf("got %d of 8 parts for one subject, want 6 and exactly one more for its tenant", count)
	}
	if p.tryAcquire(eve, 5000) == nil || p.tryAcquire(Owner{Tenant: "x"}, 1) != nil {
		t.Fatal("want exactly one idle tenant to exceed the capacity")
	}
}

func TestSmallPayloadsNeedNoReservation(t *testing.T) {
	b := New(Options{Bytes: 64})
	if _, ok := b.TryAcquire(Response, ann, 1<<20); !ok {
		t.Fatal("TryAcquire on an empty budget: got false, want true")
	}
	if r, err := b.Acquire(t.Context(), Response, ann, MaxUnreservedBytes); r != nil || err != nil {
		t.Fatalf("got %v, %v; want nil, nil", r, err)
	}
}

func TestAcquireNeitherStarvesNorLeaks(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := New(Options{Bytes: 64 << 20})
		var holders sync.WaitGroup
		for i := range 300 {
			holders.Go(func() {
				timeout := []time.Duration{time.Hour, time.Second}[i%2]
				ctx, cancel := context.WithTimeout(t.Context(), timeout)
				defer cancel()
				for _, stage := range []Stage{Arguments, Result} {
					r, err := b.Acquire(ctx, stage, []Owner{ann, bob, eve}[i%3], (1+i%16)<<20)
					if err != nil && timeout == time.Hour {
						t.Errorf("holder %d: got %v, want a reservation", i, err)
					}
					defer r.Release()
					defer r.Release()
					time.Sleep(time.Second)
				}
			})
		}
		if holders.Wait(); b.SumReservedBytes() != 0 {
			t.Fatalf("got %d reserved bytes, want 0", b.SumReservedBytes())
		}
	})
}

func fillSpool(t *testing.T, s *Spool, size int) []byte {
	payload := make([]byte, size)
	_, _ = rand.Read(payload)
	if _, err := io.CopyBuffer(s, io.LimitReader(bytes.NewReader(payload), int64(size)), make([]byte, 10_000)); err != nil {
		t.Error(err)
	}
	return payload
}

func assertSpoolContent(t *testing.T, s *Spool, want []byte) {
	payload, r, err := s.Load(t.Context(), Result, ann)
	if err != nil || !bytes.Equal(payload, want) {
		t.Errorf("Load: got %d bytes, %v; want the %d bytes written", len(payload), err, len(want))
	}
	r.Release()
	s.Close()
}

func TestSpoolEncryptsAndRemovesSpillFile(t *testing.T) {
	dir := t.TempDir()
	b := New(Options{Bytes: 2 << 20, Dir: dir})
	first, second := b.NewResultSpool(t.Context(), ann, 4<<20), b.NewResultSpool(t.Context(), ann, 4<<20)
	payload, other := fillSpool(t, first, 1<<20+1), fillSpool(t, second, 1<<20)
	stored, err := io.ReadAll(b.spill.file)
	if err != nil || len(stored) < 1<<20 || bytes.Contains(stored, other[:32]) {
		t.Fatalf("got %d bytes, %v; want over 1 MiB of ciphertext in the spill file", len(stored), err)
	}
	assertSpoolContent(t, first, payload)
	assertSpoolContent(t, second, other)
	if files, _ := os.ReadDir(dir); len(files) > 0 || b.spill.file != nil || b.SumReservedBytes() != 0 {
		t.Fatalf("got files %v and %d reserved bytes, want none", files, b.SumReservedBytes())
	}
}

func TestResultSpoolWaitsForMemoryWithoutDiskSpace(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := New(Options{Bytes: 2 << 20, HasDiskSpace: func() bool { return false }})
		holder, _ := b.TryAcquire(Result, bob, 4<<20)
		s := b.NewResultSpool(t.Context(), ann, 4<<20)
		var writer sync.WaitGroup
		writer.Go(func() { assertSpoolContent(t, s, fillSpool(t, s, 1<<20)) })
		if synctest.Wait(); !b.HasBlockedResults(0) {
			t.Error("HasBlockedResults: got false, want true")
		}
		holder.Release()
		if writer.Wait(); b.SumReservedBytes() != 0 || !b.HasBlockedResults(time.Second) || b.HasBlockedResults(0) {
			t.Errorf("got %d reserved bytes, want 0 and a recently blocked result", b.SumReservedBytes())
		}
	})
}

func TestBlockedSpoolSpillsWhenDiskSpaceReturns(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var hasDiskSpace atomic.Bool
		budget := New(Options{Bytes: 64, Dir: t.TempDir(), HasDiskSpace: hasDiskSpace.Load})
		payload := bytes.Repeat([]byte("x"), 4*chunkSize)
		stalled := budget.NewResultSpool(t.Context(), Owner{}, len(payload))
		defer stalled.Close()
		if _, err := stalled.Write(payload); err != nil {
			t.Fatal(err)
		}

		blocked, writeErr := budget.NewResultSpool(t.Context(), Owner{}, len(payload)), make(chan error)
		defer blocked.Close()
		go func() {
			_, err := blocked.Write(payload)
			writeErr <- err
		}()
		synctest.Wait()
		if budget.blockedSpoolCount.Load() != 1 {
			t.Fatal("got no blocked spool, want the second to wait for the Result stage")
		}
		hasDiskSpace.Store(true)
		if err := <-writeErr; err != nil {
			t.Fatal(err)
		}
		if got, err := blocked.ReadAll(); err != nil || !bytes.Equal(got, payload) {
			t.Fatalf("ReadAll: got %d bytes, %v; want %d bytes", len(got), err, len(payload))
		}
	})
}
