//go:build !unix

package fdlimit

func getFileLimit() int { return maxFileLimit }
