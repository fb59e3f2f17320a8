package vault

import (
	"context"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"writ/bus"
	"writ/events"
	"writ/events/sealing"
)

// tombstonePollInterval is how often a node with an executor credential, which cannot create a consumer, reads new tombstones.
const tombstonePollInterval = 250 * time.Millisecond

// ServeHashKeys responds to executors' requests for tenants' hash keys until ctx is done. An executor credential cannot contain
// them, because only the first root key derives the key of a future tenant.
func (v *Vault) ServeHashKeys(ctx context.Context) error {
	subscription, err := v.streams.JetStream().Conn().QueueSubscribe(bus.HashKeySubject, "writ", func(request *nats.Msg) {
		_ = request.Respond(v.DeriveTenantKey(string(request.Data))) // the executor repeats its request
	})
	if err == nil {
		context.AfterFunc(ctx, func() { _ = subscription.Unsubscribe() }) // fails only if the connection is closed
	}
	return err
}

// fetchHashKey requests the hash key of tenant until a node responds. Once the bus has closed it returns nil, and no hash can then
// be stored or sent.
func fetchHashKey(streams *bus.Streams, tenant string) []byte {
	for {
		response, err := streams.JetStream().Conn().Request(bus.HashKeySubject, []byte(tenant), bus.AttemptTimeout)
		if err == nil && len(response.Data) == sealing.KeySize {
			return response.Data
		}
		if !events.Sleep(streams.Context(), bus.PollInterval) {
			return nil
		}
	}
}

// pollTombstones is like watchTombstones, but needs no consumer. It returns when the bus closes.
func (s *keyStore) pollTombstones(nextSequence uint64, onTombstone func(id string)) {
	for ctx := s.streams.Context(); events.Sleep(ctx, tombstonePollInterval); {
		for {
			tombstone, err := s.stream.GetMsg(ctx, nextSequence, jetstream.WithGetMsgSubject(tombstoneSubjectPrefix+"*"))
			if err != nil { // there is no further tombstone, or the next poll retries
				break
			}
			nextSequence = tombstone.Sequence + 1
			onTombstone(strings.TrimPrefix(tombstone.Subject, tombstoneSubjectPrefix))
		}
	}
}
