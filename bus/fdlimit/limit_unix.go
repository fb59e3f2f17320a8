//go:build unix

package fdlimit

import "syscall"

// getFileLimit returns the soft limit, which Go has raised to the hard limit at startup.
func getFileLimit() int {
	var limit syscall.Rlimit
	if syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit) != nil {
		return maxFileLimit
	}
	return int(min(max(limit.Cur, 32), maxFileLimit))
}
