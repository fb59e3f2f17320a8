//go:build hosts && linux

// Package hosts tests writ with real agent hosts and a scripted model. The hosts contact their vendors by default, so the tests
// run in a network namespace that has only a loopback interface.
package hosts

import (
	"log"
	"os"
	"testing"

	"writ/simulation/testutil/netns"
)

func TestMain(m *testing.M) {
	var err error
	if len(os.Args) == 3 && os.Args[1] == toolServerArgument {
		err = serveNotes(os.Args[2])
	} else {
		err = netns.RunTests(m)
	}
	if err != nil {
		log.Fatal(err)
	}
}
