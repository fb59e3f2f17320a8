package vault

import (
	"context"
	"crypto/rand"
	"fmt"
	"time"

	"github.com/nats-io/nats.go"
)

// SetClock replaces the clock that determines a key's day.
func (v *Vault) SetClock(now func() time.Time) { v.now = now }

// flakySegmentStore reports a segment as missing notFoundCount times, as a server without file descriptors does.
type flakySegmentStore struct {
	segmentStore
	notFoundCount int
}

func (s *flakySegmentStore) getSegment(ctx context.Context, id segmentID) ([]byte, error) {
	if s.notFoundCount > 0 {
		s.notFoundCount--
		return nil, errSegmentMissing
	}
	return s.segmentStore.getSegment(ctx, id)
}

// InjectNotFoundErrors empties the segment cache, and makes the next notFoundCount reads report a missing segment.
func (v *Vault) InjectNotFoundErrors(notFoundCount int) {
	v.reader = newSegmentReader(&flakySegmentStore{v.segments, notFoundCount})
}

// AddKeyShares stores one share for each of keyCount keys of day 1. It uses atomic batches, which need few syncs.
func (v *Vault) AddKeyShares(ctx context.Context, keyCount int) error {
	js, config := v.streams.JetStream(), v.keyStore.stream.CachedInfo().Config
	config.AllowAtomicPublish = true
	if _, err := js.UpdateStream(ctx, config); err != nil {
		return err
	}
	var messages []*nats.Msg
	for i := range keyCount {
		messages = append(messages, &nats.Msg{Subject: fmt.Sprintf("%s%s.0.%032x.1", keySubjectPrefix, rand.Text()[:keyIDLength], i), Data: make([]byte, 32)})
		if len(messages) == 1000 || i == keyCount-1 {
			if err := publishAtomically(ctx, js, messages); err != nil {
				return err
			}
			messages = nil
		}
	}
	return nil
}
