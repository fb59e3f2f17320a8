package vault

import (
	"context"

	"writ/events"
)

// PrefetchArguments starts background reads of the stored arguments of the calls in batch. The leader decides calls one at a time,
// and would otherwise wait for each read in turn.
func (v *Vault) PrefetchArguments(batch *events.MessageBatch) {
	for _, message := range batch.Messages {
		if message.Command == nil || message.Command.Call == nil {
			continue
		}
		args := message.Command.Call.Args
		if args.Segment == 0 || args.Length > maxPrefetchBytes {
			continue
		}
		id := segmentID{args.KeyID, args.Segment}
		if _, isCached := v.reader.cache.getSegment(id); isCached {
			continue
		}
		go func() {
			ctx, cancel := context.WithTimeout(v.streams.Context(), payloadTimeout)
			defer cancel()
			_, _ = v.reader.getSegment(ctx, id) // Open retries a failed read and reports its error
		}()
	}
}

// maxPrefetchBytes excludes large arguments, whose transfer is costly if no rule reads them.
const maxPrefetchBytes = 64 << 10
