// Package client calls tools through writ's bus API.
//
//	c, err := client.Connect(ctx, "http://127.0.0.1:7420", token)
//	op, err := c.Do(ctx, api.Intent{Tool: "refund", Args: []byte(`{"order":"17"}`), Key: "refund-17"})
//
// A refused or failed operation is returned without an error: check its State. An error of type
// *events.Refusal means that writ created no operation for the request. After any other error, such
// as the cancellation of ctx, an operation may exist: send the same intent again, or use [Client.Find].
//
// The client retries requests after overload, connection loss and server restarts, until ctx is done.
// Retries are safe because writ requires an idempotency key for every effect. The client never generates
// the key of an intent, because only the caller can supply the same key when its own step runs again.
package client

import (
	"context"
	"crypto/rand"
	"encoding/json/v2"
	"errors"
	"iter"
	"sync"
	"sync/atomic"

	"github.com/nats-io/nats.go"

	"writ/events"
	"writ/events/api"
)

// Client is a connection to writ for one token. It is safe for concurrent use, with any number of calls in flight.
type Client struct {
	serverAddress, token       string
	options                    []nats.Option
	subjectPrefix, inboxPrefix string

	ctx    context.Context
	cancel context.CancelCauseFunc
	conn   atomic.Pointer[nats.Conn]
	// clockSeconds is a coarse clock in seconds since Connect. It avoids one timer per request.
	clockSeconds atomic.Int64
	// noRespondersSince is one more than the clockSeconds value at which requests began to have no responder, or zero.
	noRespondersSince atomic.Int64

	mu            sync.Mutex
	lastRequestID uint64
	pendingByID   map[uint64]pendingRequest
}

// Connect connects to writ with token. address is writ's HTTP URL or the NATS URL of its bus; only with the HTTP URL can the
// client reconnect to a bus whose address has changed. ctx limits only the initial connection. options are additional NATS
// options, such as WithRootCAs. Their TLS settings also apply to the HTTP URL.
func Connect(ctx context.Context, address, token string, options ...nats.Option) (*Client, error) {
	callerID := api.CallerID(token)
	c := &Client{
		serverAddress: address, token: token, options: options, pendingByID: map[uint64]pendingRequest{},
		subjectPrefix: api.RequestSubjectPrefix + callerID + ".", inboxPrefix: api.InboxSubjectPrefix + callerID + "." + rand.Text()[:12] + ".",
	}
	connClosed, err := c.dial(ctx, dialTimeout)
	if err != nil {
		return nil, err
	}
	c.ctx, c.cancel = context.WithCancelCause(context.Background())
	context.AfterFunc(c.ctx, func() { c.expireRequests(maxClockSeconds) })
	go c.maintainConnection(connClosed)
	return c, nil
}

// Close closes the connection, and makes every pending call return ErrClosed. Operations that writ has accepted continue.
func (c *Client) Close() { c.cancel(ErrClosed) }

// Submit sends intent, and returns as soon as the operation is recorded in the log.
func (c *Client) Submit(ctx context.Context, intent api.Intent) (*api.Operation, error) {
	return c.sendIntent(ctx, api.VerbSubmit, &intent)
}

// sendIntent sends intent with verb. If only a retry was refused, because of a pause or a revocation since the first attempt, it
// returns the operation that is bound to the intent's key instead.
func (c *Client) sendIntent(ctx context.Context, verb string, intent *api.Intent) (*api.Operation, error) {
	op, err := roundTrip[api.Operation](ctx, c, verb, intent)
	if err != nil || op.DryRun || op.State != events.NotStarted || op.Earlier == "" || op.Reason != events.Paused && op.Reason != events.GrantInvalid {
		return op, err
	}
	if op, err = c.Status(ctx, op.Earlier); err == nil {
		op.Replayed = true
	}
	return op, err
}

// Call sends intent, and returns when the operation has an outcome or awaits approval.
func (c *Client) Call(ctx context.Context, intent api.Intent) (*api.Operation, error) {
	op, err := c.sendIntent(ctx, api.VerbCall, &intent)
	if err != nil {
		return nil, err
	}
	return c.pollWhile(ctx, op, isPendingOrStarted)
}

func isPendingOrStarted(s events.State) bool { return s.IsRunning() && s != events.AwaitingApproval }

// Do sends intent, and returns when the operation has an outcome, which may be outcome_unknown. It waits through any approval.
// With an error it also returns the last state of the operation, if it received one.
func (c *Client) Do(ctx context.Context, intent api.Intent) (*api.Operation, error) {
	op, err := c.sendIntent(ctx, api.VerbCall, &intent)
	if err != nil {
		return nil, err
	}
	return c.pollWhile(ctx, op, events.State.IsRunning)
}

// Wait returns when the operation id has an outcome, which may be outcome_unknown.
func (c *Client) Wait(ctx context.Context, id string) (*api.Operation, error) {
	return c.waitForState(ctx, id, events.State.IsRunning)
}

// WaitSettled is like Wait, but continues through outcome_unknown, until a reconciliation or a user has settled the operation.
func (c *Client) WaitSettled(ctx context.Context, id string) (*api.Operation, error) {
	return c.waitForState(ctx, id, func(s events.State) bool { return s.IsRunning() || s == events.OutcomeUnknown })
}

func (c *Client) waitForState(ctx context.Context, id string, shouldWait func(events.State) bool) (*api.Operation, error) {
	op, err := c.Status(ctx, id)
	if err != nil {
		return nil, err
	}
	return c.pollWhile(ctx, op, shouldWait)
}

func (c *Client) pollWhile(ctx context.Context, op *api.Operation, shouldWait func(events.State) bool) (*api.Operation, error) {
	for shouldWait(op.State) && !op.DryRun {
		latest, err := roundTrip[api.Operation](ctx, c, api.VerbWait, &api.OperationTarget{Operation: op.ID, State: op.State})
		if refusal, ok := errors.AsType[*events.Refusal](err); ok { // Not wrapped: a *Refusal would imply that no operation exists.
			return op, errors.New("writ: wait for operation " + op.ID + ": " + refusal.Error())
		} else if err != nil {
			return op, err
		}
		latest.Replayed, op = op.Replayed, latest
	}
	return op, nil
}

// Status returns the current state of the operation id, with its result if it has one.
func (c *Client) Status(ctx context.Context, id string) (*api.Operation, error) {
	return roundTrip[api.Operation](ctx, c, api.VerbStatus, &api.OperationTarget{Operation: id})
}

// Find is like Status, for the operation with the idempotency key key.
func (c *Client) Find(ctx context.Context, key string) (*api.Operation, error) {
	return roundTrip[api.Operation](ctx, c, api.VerbStatus, &api.OperationTarget{Key: key})
}

// Follow yields the current state of the operation id, then each change, and finally its outcome or an error. A short-lived state
// may be skipped, and a state may be repeated. Between the first and last values, a plan may list only the steps that changed.
func (c *Client) Follow(ctx context.Context, id string) iter.Seq2[*api.Operation, error] {
	return func(yield func(*api.Operation, error) bool) {
		body, err := encodeRequest(&api.OperationTarget{Operation: id})
		for wantsMore := true; wantsMore && err == nil; {
			err = c.sendWithRetry(ctx, api.VerbFollow, body, func(data []byte) (bool, error) {
				if len(data) == 0 {
					return false, nil
				}
				op := new(api.Operation)
				if err := json.Unmarshal(data, op, lenientJSON); err != nil {
					return false, err
				}
				isRunning := op.State.IsRunning()
				wantsMore = yield(op, nil) && isRunning
				return wantsMore, nil
			})
		}
		if err != nil {
			yield(nil, err)
		}
	}
}

// Cancel cancels the operation id if it has not started. It also aborts a read, stops a plan from starting further steps, and
// closes the handle that an operation created. An effect that has started continues.
func (c *Client) Cancel(ctx context.Context, id string) (*api.Operation, error) {
	return roundTrip[api.Operation](ctx, c, api.VerbCancel, &api.OperationTarget{Operation: id})
}

// Release ends the lease that the operation id acquired.
func (c *Client) Release(ctx context.Context, id string) (*api.Operation, error) {
	return roundTrip[api.Operation](ctx, c, api.VerbRelease, &api.OperationTarget{Operation: id})
}

// Compensate runs the compensation that the tool declares for the committed operation id. It returns the new operation like Call.
func (c *Client) Compensate(ctx context.Context, id string) (*api.Operation, error) {
	return c.deriveOperation(ctx, api.VerbCompensate, id)
}

// Repeat deliberately runs the ended operation id again. It returns the new operation like Call.
func (c *Client) Repeat(ctx context.Context, id string) (*api.Operation, error) {
	return c.deriveOperation(ctx, api.VerbRepeat, id)
}

// deriveOperation sends verb with a random idempotency key. Without a key, a retried request would create a second attempt if the
// first had failed.
func (c *Client) deriveOperation(ctx context.Context, verb, id string) (*api.Operation, error) {
	op, err := roundTrip[api.Operation](ctx, c, verb, &api.DeriveRequest{Operation: id, Key: verb + "-" + rand.Text()})
	if err != nil {
		return nil, err
	}
	return c.pollWhile(ctx, op, isPendingOrStarted)
}

// Tools lists the tools that the client's token may use.
func (c *Client) Tools(ctx context.Context) ([]api.ToolInfo, error) {
	list, err := roundTrip[api.ToolList](ctx, c, api.VerbListTools, &struct{}{})
	if err != nil {
		return nil, err
	}
	return list.Tools, nil
}

// Delegate returns a token that is restricted by terms, with which a sub-agent can Connect.
func (c *Client) Delegate(ctx context.Context, terms events.Delegation) (*events.Token, error) {
	return roundTrip[events.Token](ctx, c, api.VerbDelegate, &terms)
}

// Revoke revokes grant and all its descendants. An empty grant means the client's own grant.
func (c *Client) Revoke(ctx context.Context, grant string) (*api.Revocation, error) {
	return roundTrip[api.Revocation](ctx, c, api.VerbRevoke, &api.GrantTarget{Grant: grant})
}
