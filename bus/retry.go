package bus

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"slices"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"writ/bus/retry"
	"writ/events"
)

const (
	// AttemptTimeout is how long to wait for the response to one request before resending it.
	AttemptTimeout = 2 * time.Second
	// DefaultTimeout bounds operations that have no context of their own. It exceeds the duration of a leader election.
	DefaultTimeout = 30 * time.Second
	// PollInterval is the delay between attempts at an operation that may take longer than AttemptTimeout, and so cannot use Retry.
	PollInterval = 50 * time.Millisecond
	// minNotFoundCount is the number of consecutive not-found responses that NewNotFoundCheck requires,
	// because file descriptors may be freed between a request and the probe.
	minNotFoundCount = 3
)

// ErrStaleResponse is a transient error. An attempt returns it to request a retry when a response may be stale.
var ErrStaleResponse = errors.New("JetStream's response may be stale")

var requestBackoff = retry.Policy{InitialDelay: 2 * time.Millisecond, MaxDelay: 250 * time.Millisecond}

// Retry calls attempt until it succeeds or returns an error that is not transient, ctx is done,
// or the bus closes. Each attempt receives a context that expires after AttemptTimeout.
func (s *Streams) Retry(ctx context.Context, attempt func(context.Context) error) error {
	return requestBackoff.Do(ctx, IsTransientError, func() error {
		attemptCtx, cancel := context.WithTimeout(ctx, AttemptTimeout)
		defer cancel()
		err := attempt(attemptCtx)
		if err != nil && s.bus.ctx.Err() != nil {
			return ErrClosed
		}
		return err
	})
}

// RetryValue is Streams.Retry for an attempt that returns a value.
func RetryValue[T any](ctx context.Context, s *Streams, attempt func(context.Context) (T, error)) (value T, err error) {
	err = s.Retry(ctx, func(ctx context.Context) (err error) {
		value, err = attempt(ctx)
		return err
	})
	return value, err
}

// RetryStaleRead is RetryValue for reading something that is known to have been stored.
// It also retries errNotFound, and returns that error only once NewNotFoundCheck confirms it.
func RetryStaleRead[T any](ctx context.Context, s *Streams, errNotFound error, attempt func(context.Context) (T, error)) (T, error) {
	isConfirmed := s.NewNotFoundCheck()
	return RetryValue(ctx, s, func(ctx context.Context) (T, error) {
		value, err := attempt(ctx)
		if errors.Is(err, errNotFound) && !isConfirmed() {
			err = fmt.Errorf("%w: %s", ErrStaleResponse, err.Error()) // not wrapped, so that a timeout does not match errNotFound
		}
		return value, err
	})
}

// NewAuthoritativeCheck returns a function that reports whether a response that contradicts this node's
// state is authoritative. In a cluster it may come from a deposed leader until Options.StaleReadTimeout
// has elapsed. A single server's response is stale only after a write error.
func (s *Streams) NewAuthoritativeCheck() (isAuthoritative func() bool) {
	start := time.Now()
	return func() bool { return !s.HasFailedStore() && time.Since(start) >= s.bus.opts.StaleReadTimeout }
}

// NewNotFoundCheck returns a function to call after each not-found response for a stored message.
// The function reports whether that response is final: a deposed leader also sends it, and so
// does a server that has no file descriptor with which to read a block.
func (s *Streams) NewNotFoundCheck() (isConfirmed func() bool) {
	isAuthoritative, notFoundCount := s.NewAuthoritativeCheck(), 0
	return func() bool {
		if !isAuthoritative() || events.IsResourceError(s.bus.dataDir.CheckDescriptors()) {
			notFoundCount = 0
			return false
		}
		notFoundCount++
		return notFoundCount >= minNotFoundCount
	}
}

// IsTransientError reports whether err may result from a reconnection, a leader election or a slow disk.
func IsTransientError(err error) bool {
	for _, target := range []error{
		ErrStaleResponse, context.DeadlineExceeded, nats.ErrTimeout, nats.ErrNoResponders, nats.ErrDisconnected,
		nats.ErrConnectionReconnecting, nats.ErrReconnectBufExceeded, jetstream.ErrNoStreamResponse, io.ErrClosedPipe,
	} {
		if errors.Is(err, target) {
			return true
		}
	}
	if _, isNetworkError := errors.AsType[*net.OpError](err); isNetworkError || events.IsResourceError(err) {
		return true
	}
	var apiErr *jetstream.APIError
	return errors.As(err, &apiErr) && (apiErr.Code == http.StatusServiceUnavailable || slices.Contains(transientErrorCodes, server.ErrorIdentifier(apiErr.ErrorCode)))
}

// transientErrorCodes are returned by a cluster while some of its servers are unreachable, and by a server that cannot stage an
// atomic batch on disk.
var transientErrorCodes = []server.ErrorIdentifier{
	server.JSClusterNoPeersErrF, server.JSStreamOfflineErr, server.JSClusterNotLeaderErr, server.JSAtomicPublishIncompleteBatchErr,
}
