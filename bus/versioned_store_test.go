package bus_test

import (
	"errors"
	"strconv"
	"sync"
	"testing"

	"writ/bus"
	"writ/bus/bustest"
	"writ/simulation/testutil"
)

func TestVersionedStoreLosesNoUpdate(t *testing.T) {
	b := bustest.StartBus(t, bus.Options{})
	const writerCount, incrementCount = 4, 10
	var group sync.WaitGroup
	var store *bus.VersionedStore
	for range writerCount {
		writer, err := b.OpenVersionedStore(t.Context(), "test", 1<<20)
		testutil.RequireNoError(t, err)
		store = writer
		group.Go(func() {
			for successCount := 0; successCount < incrementCount; {
				value, version, err := writer.Get(t.Context(), "counter")
				if err == nil {
					count, _ := strconv.Atoi(string(value))
					_, err = writer.Put(t.Context(), "counter", []byte(strconv.Itoa(count+1)), version, 0)
				}
				if err == nil {
					successCount++
				} else if !errors.Is(err, bus.ErrVersionConflict) {
					t.Error(err)
					return
				}
			}
		})
	}
	group.Wait()
	if value, _, err := store.Get(t.Context(), "counter"); string(value) != strconv.Itoa(writerCount*incrementCount) || err != nil {
		t.Errorf("got %q, %v; expected %d", value, err, writerCount*incrementCount)
	}
}

func TestVersionedStoreDeletesAndLists(t *testing.T) {
	store, err := bustest.StartBus(t, bus.Options{}).OpenVersionedStore(t.Context(), "test", 1<<20)
	testutil.RequireNoError(t, err)
	versionsByKey := map[string]uint64{}
	for _, key := range []string{"a.2", "a.1", "a.3", "ab.1"} {
		versionsByKey[key], err = store.Put(t.Context(), key, []byte(key), 0, 0)
		testutil.RequireNoError(t, err)
	}
	testutil.RequireNoError(t, store.Delete(t.Context(), "a.3"))
	if _, err := store.Put(t.Context(), "a.3", []byte("restored"), versionsByKey["a.3"], 0); !errors.Is(err, bus.ErrVersionConflict) {
		t.Errorf("Put with the version of a deleted value: got %v, expected a conflict", err)
	}
	if entries, err := store.List(t.Context(), "a"); err != nil || len(entries) != 2 || entries[0].Key != "a.1" || string(entries[1].Value) != "a.2" {
		t.Errorf("List: got %v, %v; expected a.1 and a.2", entries, err)
	}
	if entry, err := store.FindNext(t.Context(), "a", versionsByKey["a.2"]); err != nil || entry == nil || entry.Key != "a.1" || entry.Version != versionsByKey["a.1"] {
		t.Errorf("FindNext after a.2: got %v, %v; expected a.1", entry, err)
	}
	if entry, err := store.FindNext(t.Context(), "a", versionsByKey["a.1"]); err != nil || entry != nil {
		t.Errorf("FindNext after a.1: got %v, %v; expected neither ab.1 nor the deleted a.3", entry, err)
	}
	_, err = store.Put(t.Context(), "a.3", []byte("new"), 0, 0)
	testutil.RequireNoError(t, err)
	_, _, err = store.Get(t.Context(), "a.*")
	bustest.RequireErrorContains(t, err, "invalid store key")
}
