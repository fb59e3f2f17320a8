package bus

import (
	"context"
	"encoding/json/v2"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go/jetstream"
	"golang.org/x/time/rate"

	"writ/bus/datadir"
)

// RestoreMarkerStream exists while a restore is incomplete. A log that was rolled back must not
// serve calls before it contains the record of the restore, so the stream locks out every node.
const RestoreMarkerStream = "WRIT_RESTORING"

// Streams provides JetStream operations that tolerate reconnections, leader
// elections and restarts of the embedded server. It is safe for concurrent use.
type Streams struct {
	bus *Bus
	// js has its own connection, so that commands do not queue behind bulk reads.
	js           jetstream.JetStream
	replicaCount int
	// memoryConfigsByName holds the jetstream.StreamConfig of each stream that a server restart discards.
	memoryConfigsByName sync.Map
}

func newStreams(b *Bus) (s *Streams, err error) {
	s = &Streams{bus: b, replicaCount: 1}
	if b.IsClustered() {
		s.replicaCount = ReplicaCount
	}
	s.js, err = s.Connect("bulk")
	return s, err
}

// JetStream returns the shared client for reads and stream management.
func (s *Streams) JetStream() jetstream.JetStream { return s.js }

// Connect returns a JetStream client on a new connection, for traffic that must not queue behind other requests.
func (s *Streams) Connect(name string) (jetstream.JetStream, error) {
	conn, err := s.bus.Connect(name)
	if err != nil {
		return nil, err
	}
	return jetstream.New(conn)
}

// Context returns a context that is canceled when the bus closes.
func (s *Streams) Context() context.Context { return s.bus.ctx }

// ReplicaCount returns the number of servers that store each stream.
func (s *Streams) ReplicaCount() int { return s.replicaCount }

// IsClustered reports whether other nodes may write to the streams.
func (s *Streams) IsClustered() bool { return s.bus.IsClustered() }

// HasFailedStore reports whether the only replica of the streams has had a write error since it
// was opened. The server may then report a message that is not durable, or deny one that is.
func (s *Streams) HasFailedStore() bool { return s.bus.hasFailedStore() }

// WithRestartCancel returns a copy of ctx that is canceled when the only server restarts. A failed
// store responds to no write, so a request with a long timeout would otherwise outlast the recovery.
func (s *Streams) WithRestartCancel(ctx context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(ctx)
	if s.IsClustered() {
		return ctx, cancel
	}
	embedded := s.bus.server
	embedded.mu.Lock()
	defer embedded.mu.Unlock()
	stop := context.AfterFunc(embedded.runCtx, cancel)
	return ctx, func() { stop(); cancel() }
}

// Open returns the stream that config names, and creates it if it is missing. It rejects an
// existing stream whose settings could lose or accept messages in a way that config does not.
func (s *Streams) Open(ctx context.Context, config jetstream.StreamConfig) (jetstream.Stream, error) {
	config.Replicas = s.replicaCount
	logLimiter := rate.Sometimes{Interval: 10 * time.Second}
	stream, err := RetryValue(ctx, s, func(ctx context.Context) (jetstream.Stream, error) {
		stream, err := s.js.Stream(ctx, config.Name)
		if errors.Is(err, jetstream.ErrStreamNotFound) {
			stream, err = s.js.CreateStream(ctx, config)
		}
		if apiErr, ok := errors.AsType[*jetstream.APIError](err); ok && server.ErrorIdentifier(apiErr.ErrorCode) == server.JSClusterNoPeersErrF {
			logLimiter.Do(func() {
				s.bus.opts.Logger.Warn("waiting for enough NATS servers to create a stream", "replicas", s.replicaCount, "error", err)
			})
		}
		return stream, err
	})
	if err != nil {
		return nil, fmt.Errorf("open stream %s: %w", config.Name, err)
	}
	if changed := listChangedSettings(stream.CachedInfo().Config, config); len(changed) > 0 {
		return nil, fmt.Errorf("the configuration of stream %s was changed and could lose records: restore the original value of %s", config.Name, strings.Join(changed, ", "))
	}
	if config.Storage == jetstream.MemoryStorage {
		s.memoryConfigsByName.Store(config.Name, config)
	}
	return stream, nil
}

// Lookup returns the named stream with current information from its leader, or jetstream.ErrStreamNotFound.
func (s *Streams) Lookup(ctx context.Context, name string) (jetstream.Stream, error) {
	return RetryValue(ctx, s, func(ctx context.Context) (jetstream.Stream, error) { return s.js.Stream(ctx, name) })
}

// Delete deletes the named stream if it exists.
func (s *Streams) Delete(ctx context.Context, name string) error {
	err := s.Retry(ctx, func(ctx context.Context) error { return s.js.DeleteStream(ctx, name) })
	if errors.Is(err, jetstream.ErrStreamNotFound) {
		return nil
	}
	return err
}

// FindLastMessage returns the newest message of stream whose subject matches filter, or nil if there is none.
func (s *Streams) FindLastMessage(ctx context.Context, stream jetstream.Stream, filter string) (*jetstream.RawStreamMsg, error) {
	msg, err := RetryValue(ctx, s, func(ctx context.Context) (*jetstream.RawStreamMsg, error) {
		return stream.GetLastMsgForSubject(ctx, filter)
	})
	if errors.Is(err, jetstream.ErrMsgNotFound) {
		return nil, nil
	}
	return msg, err
}

// CheckNoRestore returns datadir.ErrRestoreIncomplete if RestoreMarkerStream exists,
// unless this process is performing the restore.
func (s *Streams) CheckNoRestore(ctx context.Context) error {
	if s.bus.opts.Restoring {
		return nil
	}
	switch _, err := s.Lookup(ctx, RestoreMarkerStream); {
	case err == nil:
		return datadir.ErrRestoreIncomplete
	case !errors.Is(err, jetstream.ErrStreamNotFound):
		return err
	}
	return nil
}

// recreateMemoryStreams creates the streams that a restart of the embedded server has discarded.
func (s *Streams) recreateMemoryStreams(ctx context.Context) error {
	for _, config := range s.memoryConfigsByName.Range {
		if _, err := s.Open(ctx, config.(jetstream.StreamConfig)); err != nil {
			return err
		}
	}
	return nil
}

// GetMessageFromLeader returns the data of the message that request selects, or errMissing if the response has one of missingCodes.
// It uses the JSON API, which the client library offers only for streams without direct gets.
func GetMessageFromLeader(ctx context.Context, js jetstream.JetStream, streamName string, request []byte, errMissing error, missingCodes ...jetstream.ErrorCode) ([]byte, error) {
	reply, err := js.Conn().RequestWithContext(ctx, fmt.Sprintf(server.JSApiMsgGetT, streamName), request)
	if err != nil {
		return nil, err
	}
	var response struct {
		Error   *jetstream.APIError `json:"error"`
		Message struct {
			Data []byte `json:"data"`
		} `json:"message"`
	}
	switch err := json.Unmarshal(reply.Data, &response); {
	case err != nil:
		return nil, err
	case response.Error == nil:
		return response.Message.Data, nil
	case slices.Contains(missingCodes, response.Error.ErrorCode):
		return nil, errMissing
	}
	return nil, response.Error
}

func listChangedSettings(actual, expected jetstream.StreamConfig) (changed []string) {
	// The server reports "no limit" as -1.
	normalizeLimit := func(n int64) int64 { return max(n, 0) }
	for _, setting := range []struct {
		name    string
		matches bool
	}{
		{"subjects", reflect.DeepEqual(actual.Subjects, expected.Subjects)},
		{"storage", actual.Storage == expected.Storage},
		{"persist_mode", actual.PersistMode == expected.PersistMode},
		{"num_replicas", actual.Replicas >= expected.Replicas},
		{"retention", actual.Retention == expected.Retention},
		{"discard", actual.Discard == expected.Discard},
		{"max_age", actual.MaxAge == expected.MaxAge},
		{"max_msgs", normalizeLimit(actual.MaxMsgs) == expected.MaxMsgs},
		{"max_bytes", normalizeLimit(actual.MaxBytes) == expected.MaxBytes},
		{"max_msg_size", normalizeLimit(int64(actual.MaxMsgSize)) == int64(expected.MaxMsgSize)},
		{"max_msgs_per_subject", normalizeLimit(actual.MaxMsgsPerSubject) == expected.MaxMsgsPerSubject},
		{"no_ack", actual.NoAck == expected.NoAck},
		{"sealed", actual.Sealed == expected.Sealed},
		{"deny_delete", actual.DenyDelete == expected.DenyDelete},
		{"deny_purge", actual.DenyPurge == expected.DenyPurge},
		{"allow_direct", actual.AllowDirect == expected.AllowDirect},
		{"allow_rollup_hdrs", actual.AllowRollup == expected.AllowRollup},
		{"allow_msg_ttl", actual.AllowMsgTTL == expected.AllowMsgTTL},
		{"allow_msg_schedules", actual.AllowMsgSchedules == expected.AllowMsgSchedules},
		{"republish", reflect.DeepEqual(actual.RePublish, expected.RePublish)},
		{"subject_transform", actual.SubjectTransform == nil},
		{"mirror", actual.Mirror == nil},
		{"sources", len(actual.Sources) == 0},
	} {
		if !setting.matches {
			changed = append(changed, setting.name)
		}
	}
	return changed
}
