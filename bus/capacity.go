package bus

import (
	"cmp"
	"errors"
	"fmt"
	"time"

	"github.com/dustin/go-humanize"

	"writ/bus/datadir"
)

// capacityCacheTTL is how long a capacityReading is reused.
const capacityCacheTTL = 100 * time.Millisecond

type capacityReading struct {
	readAt      time.Time
	hasCapacity bool
	// isDiskLow is true if the free disk space is below the minimum, or cannot be read.
	isDiskLow bool
}

// HasCapacity reports whether the data directory's disk, and the cluster if there is one, can accept new intents. When it returns
// false, the remaining space is reserved for outcomes and revocations. It is cheap enough to call for every request.
// A write error is never cached, so admission and CheckStorage agree at every moment.
func (b *Bus) HasCapacity() bool {
	return b.readCapacity().hasCapacity && b.FindStorageError() == nil
}

// ErrWriteFailed is wrapped by the error of CheckStorage while the node recovers from a failed write.
var ErrWriteFailed = errors.New("a write to the data directory failed, and writ has not recovered yet")

// CheckStorage returns the local reason why this node refuses new calls, or nil.
func (b *Bus) CheckStorage() error {
	if err := b.FindStorageError(); err != nil {
		return fmt.Errorf("%w: %w", ErrWriteFailed, err)
	} else if b.readCapacity().isDiskLow {
		// The path is omitted, because the error can reach remote callers.
		return fmt.Errorf("the data directory's disk has less than %s free, or its free space cannot be read", humanize.IBytes(cmp.Or(b.opts.MinFreeBytes, datadir.MinFreeBytes)))
	}
	return nil
}

func (b *Bus) readCapacity() *capacityReading {
	if last := b.lastCapacity.Load(); last != nil && time.Since(last.readAt) < capacityCacheTTL {
		return last
	}
	freeBytes, err := b.dataDir.ReadFreeBytes()
	isDiskLow := err != nil || freeBytes < cmp.Or(b.opts.MinFreeBytes, datadir.MinFreeBytes)
	hasCapacity := !isDiskLow
	status := b.ClusterStatus()
	if status != nil {
		hasCapacity = hasCapacity && status.hasCapacity(b.opts.MinFreeBytes)
	}
	reading := &capacityReading{readAt: time.Now(), hasCapacity: hasCapacity, isDiskLow: isDiskLow}
	if last := b.lastCapacity.Swap(reading); !hasCapacity && (last == nil || last.hasCapacity) {
		cause := "a majority of the NATS servers is low on storage"
		if isDiskLow {
			cause = "free disk space is below the minimum"
		} else if status.CheckSettings() != nil {
			cause = "a NATS server has unsafe settings"
		}
		b.opts.Logger.Warn("new calls are refused because "+cause+"; run writ doctor for details", "dir", b.opts.Dir, "free", freeBytes, "error", err)
	}
	return reading
}
