package vault

import (
	"context"
	"crypto/rand"
	"fmt"
	"strconv"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"golang.org/x/sync/errgroup"

	"writ/bus"
)

const (
	payloadStream        = "WRIT_PAYLOADS"
	payloadSubjectPrefix = "writ.payload."
	// minAtomicBatchSize is the number of messages from which an atomic batch, which a single server first stages in a temporary
	// store, needs fewer syncs than individual messages.
	minAtomicBatchSize = 12
)

// segmentStream is the segmentStore in JetStream: one message for each segment, at writ.payload.<key id>.<number>.
type segmentStream struct {
	streams *bus.Streams
	js      jetstream.JetStream
	stream  jetstream.Stream
}

func openSegmentStream(ctx context.Context, streams *bus.Streams) (*segmentStream, error) {
	// A separate connection prevents payloads from queuing behind reads of the log.
	js, err := streams.Connect("payloads")
	if err != nil {
		return nil, err
	}
	stream, err := streams.Open(ctx, jetstream.StreamConfig{
		Name: payloadStream, Subjects: []string{payloadSubjectPrefix + ">"}, Storage: jetstream.FileStorage, Discard: jetstream.DiscardNew,
		MaxMsgsPerSubject: 1, AllowDirect: true, AllowAtomicPublish: streams.ReplicaCount() == 1,
	})
	return &segmentStream{streams: streams, js: js, stream: stream}, err
}

func (s *segmentStream) putSegments(ctx context.Context, segments []segment) error {
	ctx, cancel := s.streams.WithRestartCancel(ctx)
	defer cancel()
	messages := make([]*nats.Msg, len(segments))
	for i, segment := range segments {
		messages[i] = &nats.Msg{Subject: payloadSubjectPrefix + segment.id.String(), Data: segment.data}
	}
	switch {
	case s.streams.ReplicaCount() > 1:
		// Concurrent messages share the syncs of the stream's Raft log.
		return s.streams.Retry(ctx, func(ctx context.Context) error { return publishConcurrently(ctx, s.js, messages) })
	case len(messages) >= minAtomicBatchSize:
		return publishAtomically(ctx, s.js, messages)
	}
	return publishConcurrently(ctx, s.js, messages)
}

// publishConcurrently returns once every message is acknowledged.
func publishConcurrently(ctx context.Context, js jetstream.JetStream, messages []*nats.Msg) error {
	var group errgroup.Group
	for _, message := range messages {
		group.Go(func() error {
			_, err := js.Publish(ctx, message.Subject, message.Data)
			return err
		})
	}
	return group.Wait()
}

// publishAtomically sends messages as one atomic batch. The server acknowledges the last only if it has stored all.
func publishAtomically(ctx context.Context, js jetstream.JetStream, messages []*nats.Msg) error {
	batchID := rand.Text()
	for i, message := range messages {
		message.Header = nats.Header{server.JSBatchId: {batchID}, server.JSBatchSeq: {strconv.Itoa(i + 1)}}
	}
	last := messages[len(messages)-1]
	last.Header.Set(server.JSBatchCommit, "1")
	for _, message := range messages[:len(messages)-1] {
		if err := js.Conn().PublishMsg(message); err != nil {
			return err
		}
	}
	_, err := js.PublishMsg(ctx, last)
	return err
}

func (s *segmentStream) getSegment(ctx context.Context, id segmentID) ([]byte, error) {
	subject := payloadSubjectPrefix + id.String()
	return bus.RetryValue(ctx, s.streams, func(ctx context.Context) ([]byte, error) {
		message, err := s.stream.GetLastMsgForSubject(ctx, subject)
		if err == nil {
			return message.Data, nil
		}
		// Any replica may respond to a direct get, and a lagging one lacks the newest segments.
		return bus.GetMessageFromLeader(ctx, s.js, payloadStream, fmt.Appendf(nil, `{"last_by_subj":%q}`, subject), errSegmentMissing, jetstream.JSErrCodeMessageNotFound)
	})
}

func (s *segmentStream) deleteSegments(ctx context.Context, keyID string) error {
	return s.streams.PurgeSubject(ctx, s.stream, payloadSubjectPrefix+keyID+".*")
}
