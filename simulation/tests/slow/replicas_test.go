package slow

import (
	"bytes"
	"fmt"
	"net"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"writ/bus"
	"writ/cmd/writ/node/storage"
	"writ/events/keyring"
	"writ/simulation/testutil"
)

// startMemberStores starts the NATS members of a three-node cluster in this process.
func startMemberStores(t *testing.T) []*storage.Stores {
	var peers []string
	for range bus.ReplicaCount {
		probe, err := net.Listen("tcp", "127.0.0.1:0")
		if err != nil || probe.Close() != nil {
			t.Fatal("no port is free", err)
		}
		peers = append(peers, probe.Addr().String())
	}
	keys, buses := keyring.New(), make([]*storage.Stores, len(peers))
	var starting sync.WaitGroup
	for i, address := range peers {
		opts := bus.Options{Dir: t.TempDir(), Keyring: keys, Member: &bus.Member{Name: fmt.Sprint("n", i), ListenAddress: address, Peers: peers}}
		starting.Go(func() {
			b, err := storage.Open(testutil.NewTimeoutContext(t), opts)
			if buses[i] = b; err != nil {
				t.Error(err)
				return
			}
			t.Cleanup(func() { _ = b.Close() }) // Close fails on the last member, which has no majority.
		})
	}
	if starting.Wait(); t.Failed() {
		t.FailNow()
	}
	return buses
}

func TestWritesAreImmediatelyVisibleOnAllMembers(t *testing.T) {
	buses := startMemberStores(t)
	runOnAllMembers := func(do func(i int)) {
		var all sync.WaitGroup
		for i := range buses {
			all.Go(func() { do(i) })
		}
		all.Wait()
	}
	sessionStores := make([]*bus.SessionStore, len(buses))
	for i, b := range buses {
		var err error
		if sessionStores[i], err = b.Bus.OpenSessionStore(testutil.NewTimeoutContext(t)); err != nil {
			t.Fatal(err)
		}
	}
	for round := 0; round < 60 && !t.Failed(); round++ {
		payload := bytes.Repeat([]byte{byte(round)}, 128<<10)
		sealed, err := buses[round%3].Vault.Seal("default", "ann", "op", payload)
		if err != nil {
			t.Fatal(err)
		}
		runOnAllMembers(func(i int) {
			if got, err := buses[i].Vault.Open(sealed); err != nil || !bytes.Equal(got, payload) {
				t.Errorf("node %d read %d bytes of a new payload: %v", i, len(got), err)
			}
		})

		if err := sessionStores[round%3].Put(t.Context(), "link", []byte("ann"), time.Hour); err != nil {
			t.Fatal(err)
		}
		var winners atomic.Int32
		runOnAllMembers(func(i int) {
			if value, err := sessionStores[i].Take(t.Context(), "link"); err != nil {
				t.Error(err)
			} else if value != nil {
				winners.Add(1)
			}
		})
		if winners.Load() != 1 {
			t.Errorf("%d nodes took the same single-use value, want 1", winners.Load())
		}
	}
}
