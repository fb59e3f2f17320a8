package testutil

import (
	"testing"

	"golang.org/x/sys/unix"
)

// SetSoftLimit sets a soft resource limit of process pid, and returns a function that restores the previous one.
func SetSoftLimit(t testing.TB, pid, resource int, value uint64) (restore func()) {
	t.Helper()
	var previous unix.Rlimit
	if err := unix.Prlimit(pid, resource, nil, &previous); err != nil {
		t.Fatal(err)
	}
	setLimit := func(limit unix.Rlimit) {
		if err := unix.Prlimit(pid, resource, &limit, nil); err != nil {
			t.Fatal(err)
		}
	}
	setLimit(unix.Rlimit{Cur: value, Max: previous.Max})
	return func() { setLimit(previous) }
}
