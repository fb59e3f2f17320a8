package events

import (
	"errors"
	"syscall"
)

// ErrArchiveUnavailable indicates that an entry's archive file is missing, corrupt or unreadable. State derived from that entry
// remains valid, so only reads of the entry itself fail, until the file is restored.
var ErrArchiveUnavailable = errors.New("an archive file of the log is missing or corrupt")

// IsResourceError reports whether err is caused by exhausted disk space or file descriptors. Such an error is transient.
func IsResourceError(err error) bool {
	errno, ok := errors.AsType[syscall.Errno](err)
	return ok && (errno == syscall.ENOSPC || errno == syscall.EDQUOT || errno == syscall.EFBIG || errno == syscall.EMFILE || errno == syscall.ENFILE)
}
