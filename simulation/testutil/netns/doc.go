// Package netns runs a test binary in a Linux network namespace that has only a loopback interface, without the caller's
// environment. It is for tests of programs that contact their vendors by default.
package netns
