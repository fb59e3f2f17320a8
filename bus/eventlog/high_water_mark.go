package eventlog

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"writ/bus/durable"
	"writ/bus/internal/wake"
	"writ/events/logentry"
)

// markSaveInterval is the delay between an advance of the mark and its save.
const markSaveInterval = 250 * time.Millisecond

// highWaterMark persists the newest head that this node has observed, outside JetStream, so that a truncated log is detected. It
// advances only to durable entries and its file is replaced atomically, so a crash can leave it behind the log but never ahead.
type highWaterMark struct {
	path          string
	advanceSignal chan struct{}
	savedHead     logentry.Head // accessed only by save, which is never called concurrently

	mu   sync.Mutex
	head logentry.Head
}

func loadHighWaterMark(path string) (*highWaterMark, error) {
	m := &highWaterMark{path: path, advanceSignal: make(chan struct{}, 1)}
	content, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return m, nil
	} else if err != nil {
		return nil, err
	}
	var hash []byte
	const advice = "delete the file to accept the log's current end"
	if _, err := fmt.Sscanf(string(content), "%d %x\n", &m.head.Seq, &hash); err != nil {
		return nil, fmt.Errorf("%s does not contain a valid high-water mark (expected SEQUENCE HASH: %w): %s", path, err, advice)
	}
	if len(hash) != len(m.head.Hash) {
		return nil, fmt.Errorf("the hash of the high-water mark in %s has %d bytes, expected %d: %s", path, len(hash), len(m.head.Hash), advice)
	}
	m.head.Hash = [32]byte(hash)
	m.savedHead = m.head
	return m, nil
}

func (m *highWaterMark) getHead() logentry.Head {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.head
}

func (m *highWaterMark) advance(head logentry.Head) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if head.Seq > m.head.Seq {
		m.head = head
		wake.Signal(m.advanceSignal)
	}
}

func (m *highWaterMark) save() error {
	head := m.getHead()
	if head == m.savedHead {
		return nil
	}
	if err := durable.Replace(m.path, fmt.Appendf(nil, "%d %x\n", head.Seq, head.Hash)); err != nil {
		return fmt.Errorf("save the high-water mark (entry %d): %w", head.Seq, err)
	}
	m.savedHead = head
	return nil
}

// runSaveLoop saves the mark markSaveInterval after it advances, and retries after a failure, until ctx is done. It passes the
// result of each save to onSave.
func (m *highWaterMark) runSaveLoop(ctx context.Context, logger *slog.Logger, onSave func(path string, err error)) {
	logLimiter := rate.Sometimes{Interval: time.Minute}
	for {
		select {
		case <-m.advanceSignal:
		case <-ctx.Done():
			return
		}
		select {
		case <-time.After(markSaveInterval):
		case <-ctx.Done():
			return
		}
		err := m.save()
		if onSave(m.path, err); err != nil {
			logLimiter.Do(func() { logger.Warn("could not save a high-water mark", "error", err) })
			wake.Signal(m.advanceSignal)
		}
	}
}
