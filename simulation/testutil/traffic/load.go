package traffic

import (
	"context"
	"fmt"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"writ/bus/client"
	"writ/events"
	"writ/events/api"
)

// paymentResponse is writ's response to one payment.
type paymentResponse struct {
	opID  string
	state events.State
	// afterRevocation is true if the call was sent after the revocation of its grant was acknowledged.
	afterRevocation bool
}

// Load generates payments and records every response, for Verify.
type Load struct {
	*Fixture
	// Callers holds one client per tenant.
	Callers    []*client.Client
	lastKey    atomic.Int64
	errorCount atomic.Int64

	mu             sync.Mutex
	responsesByKey map[string]paymentResponse // The key is also the payment's ID.
	revokedGrants  []string
}

// NewLoad connects one caller for each of tenantCount tenants. The callers are closed when ctx is done.
func NewLoad(ctx context.Context, fixture *Fixture, tenantCount int) (*Load, error) {
	l := &Load{Fixture: fixture, responsesByKey: map[string]paymentResponse{}}
	for n := range tenantCount { // Sequentially, so that tenants are assigned to partitions round-robin.
		caller, err := l.ConnectTenant(ctx, fmt.Sprint("tenant", n))
		if err != nil {
			return nil, err
		}
		l.Callers = append(l.Callers, caller)
	}
	return l, nil
}

// ConnectTenant connects a caller of the tenant name and makes one payment with it. The caller is closed when ctx is done.
func (l *Load) ConnectTenant(ctx context.Context, name string) (*client.Client, error) {
	token, err := l.MintAgentToken(name)
	if err != nil {
		return nil, err
	}
	caller, err := l.Connect(ctx, token)
	if err != nil {
		return nil, err
	}
	context.AfterFunc(ctx, caller.Close)
	paymentCtx, cancel := context.WithTimeout(ctx, Timeout)
	defer cancel()
	_, err = l.MakePayment(paymentCtx, caller)
	return caller, err
}

// NewPaymentIntent returns the intent for a payment that has key as both its idempotency key and its ID.
func NewPaymentIntent(key string) api.Intent {
	return api.Intent{Tool: "pay", Key: key, Args: []byte(`{"id":"` + key + `"}`)}
}

// MakePayment makes a new payment and records the response. The client retries with the same key.
func (l *Load) MakePayment(ctx context.Context, caller *client.Client) (events.State, error) {
	return l.sendPayment(ctx, caller, false)
}

func (l *Load) sendPayment(ctx context.Context, caller *client.Client, afterRevocation bool) (events.State, error) {
	key := strconv.FormatInt(l.lastKey.Add(1), 36)
	op, err := caller.Do(ctx, NewPaymentIntent(key))
	if err != nil {
		if ctx.Err() == nil {
			l.errorCount.Add(1)
		}
		return "", err
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.responsesByKey[key] = paymentResponse{op.ID, op.State, afterRevocation}
	return op.State, nil
}

// CountResponses returns the number of payments that have received a response.
func (l *Load) CountResponses() int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return len(l.responsesByKey)
}

// RunPayments keeps up to maxInFlight payments in flight, and starts at most limit per second, until ctx is done.
func (l *Load) RunPayments(ctx context.Context, maxInFlight int, limit rate.Limit) {
	var workers sync.WaitGroup
	limiter := rate.NewLimiter(limit, maxInFlight)
	for n := range maxInFlight {
		workers.Go(func() {
			for limiter.Wait(ctx) == nil {
				if _, err := l.MakePayment(ctx, l.Callers[n%len(l.Callers)]); err != nil {
					events.Sleep(ctx, 100*time.Millisecond)
				}
			}
		})
	}
	workers.Wait()
}

// RunRevocations repeats until ctx is done: delegate to an agent, revoke the agent's grant while its payments are in flight, and
// attempt one more payment.
func (l *Load) RunRevocations(ctx context.Context) {
	for n := 0; events.Sleep(ctx, 200*time.Millisecond); n++ {
		parent := l.Callers[n%len(l.Callers)]
		token, err := parent.Delegate(ctx, events.Delegation{Actor: "helper"})
		if err != nil {
			continue
		}
		child, err := l.Connect(ctx, token.AccessToken)
		if err != nil {
			continue
		}
		var payments sync.WaitGroup
		for range 8 {
			payments.Go(func() {
				for range 2 {
					_, _ = l.MakePayment(ctx, child) // A payment without a response is checked against the log only.
				}
			})
		}
		events.Sleep(ctx, time.Duration(n%20)*time.Millisecond)
		if _, err := parent.Revoke(ctx, token.Grant); err == nil {
			l.mu.Lock()
			l.revokedGrants = append(l.revokedGrants, token.Grant)
			l.mu.Unlock()
			_, _ = l.sendPayment(ctx, child, true)
		}
		payments.Wait()
		child.Close()
	}
}

// WaitForRecovery waits until a new payment has committed for every tenant, and returns the elapsed time.
func (l *Load) WaitForRecovery(ctx context.Context) (time.Duration, error) {
	start := time.Now()
	ctx, cancel := context.WithTimeout(ctx, Timeout)
	defer cancel()
	var workers sync.WaitGroup
	for _, caller := range l.Callers {
		workers.Go(func() {
			attemptCtx, cancelAttempts := context.WithCancel(ctx)
			defer cancelAttempts()
			// The interval between attempts grows, so that they do not overload a cluster that is merely slow.
			for retry := true; retry; retry = events.Sleep(attemptCtx, max(100*time.Millisecond, time.Since(start)/40)) {
				go func() {
					if state, _ := l.MakePayment(attemptCtx, caller); state == events.Committed {
						cancelAttempts()
					}
				}()
			}
		})
	}
	if workers.Wait(); ctx.Err() != nil {
		return 0, fmt.Errorf("no new payment committed within %s for at least one of %d tenants: %w", time.Since(start).Round(time.Millisecond), len(l.Callers), ctx.Err())
	}
	return time.Since(start), nil
}
