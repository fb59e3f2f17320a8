package events

import (
	"testing"
	"testing/synctest"
	"time"
)

func TestNewIDSortsByCreationTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		previous := NewID()
		for range 100 {
			time.Sleep(time.Millisecond) // advances synctest's fake clock
			id := NewID()
			if len(id) != 26 || id <= previous {
				t.Fatalf("NewID() = %s, want 26 characters that sort after %s", id, previous)
			}
			previous = id
		}
	})
}
