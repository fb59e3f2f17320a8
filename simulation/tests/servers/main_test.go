//go:build hosts && linux

// Package servers compares popular MCP servers from npm, directly and through writ. Many of them contact their vendors by default,
// so the tests run in a network namespace that has only a loopback interface.
package servers

import (
	"log"
	"testing"

	"writ/simulation/testutil/netns"
)

func TestMain(m *testing.M) {
	if err := netns.RunTests(m); err != nil {
		log.Fatal(err)
	}
}
