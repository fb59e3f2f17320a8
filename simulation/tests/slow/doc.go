// Package slow contains the tests of the built binary that are too slow for make test. Run them with make slow.
package slow
