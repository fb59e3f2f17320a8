// Package e2e tests the built binary through its public interfaces. The tests run in parallel.
package e2e
