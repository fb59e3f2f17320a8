package pebblestore

import (
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"writ/events"
)

const retryInterval = 100 * time.Millisecond

// retryFS is a file system whose calls block while the disk is full or no file descriptor is free.
// Pebble would otherwise fail the read or the ingestion, or exit the process if the file is its manifest.
// A failed Sync is never repeated, because the kernel may have dropped the dirty pages.
type retryFS struct {
	vfs.FS
	logger *slog.Logger
	// isRetryEnabled is false while the store opens and closes, when an error must be returned at once.
	isRetryEnabled atomic.Bool

	mu           sync.Mutex
	blockedCalls int
	observer     func(error)
}

// retryCall repeats call while it fails with a resource error.
func (fs *retryFS) retryCall(call func() error) error {
	err := call()
	if err == nil || !events.IsResourceError(err) || !fs.isRetryEnabled.Load() {
		return err
	}
	fs.addBlockedCount(1, err)
	defer fs.addBlockedCount(-1, nil)
	for events.IsResourceError(err) && fs.isRetryEnabled.Load() {
		time.Sleep(retryInterval)
		err = call()
	}
	return err
}

// addBlockedCount adds delta to blockedCalls. It calls the observer with err when the first call blocks, and with nil when the
// last one returns.
func (fs *retryFS) addBlockedCount(delta int, err error) {
	fs.mu.Lock()
	defer fs.mu.Unlock()
	before := fs.blockedCalls
	if fs.blockedCalls += delta; before > 0 && fs.blockedCalls > 0 {
		return
	}
	if err != nil {
		fs.logger.Error("cannot read or write the projection; retrying", "error", err)
	}
	if fs.observer != nil {
		fs.observer(err)
	}
}

func (fs *retryFS) openFile(open func() (vfs.File, error)) (file vfs.File, err error) {
	err = fs.retryCall(func() error {
		file, err = open()
		return err
	})
	return file, err
}

func (fs *retryFS) Create(name string, category vfs.DiskWriteCategory) (vfs.File, error) {
	file, err := fs.openFile(func() (vfs.File, error) { return fs.FS.Create(name, category) })
	if err != nil {
		return nil, err
	}
	return retryFile{file, fs}, nil
}

func (fs *retryFS) Open(name string, opts ...vfs.OpenOption) (vfs.File, error) {
	return fs.openFile(func() (vfs.File, error) { return fs.FS.Open(name, opts...) })
}

func (fs *retryFS) OpenDir(name string) (vfs.File, error) {
	return fs.openFile(func() (vfs.File, error) { return fs.FS.OpenDir(name) })
}

func (fs *retryFS) Link(oldName, newName string) error {
	return fs.retryCall(func() error { return fs.FS.Link(oldName, newName) })
}

func (fs *retryFS) Rename(oldName, newName string) error {
	return fs.retryCall(func() error { return fs.FS.Rename(oldName, newName) })
}

func (fs *retryFS) Unwrap() vfs.FS { return fs.FS }

type retryFile struct {
	vfs.File
	fs *retryFS
}

// Write resumes after a partial write.
func (f retryFile) Write(data []byte) (written int, err error) {
	err = f.fs.retryCall(func() error {
		n, err := f.File.Write(data[written:])
		written += n
		return err
	})
	return written, err
}
