package decide

import (
	"cmp"
	"time"

	"writ/events"
	"writ/services/config"
)

// Timeouts and limits that are not configurable.
const (
	// StartTimeout is the time within which a worker must begin the work assigned to it.
	StartTimeout = 5 * time.Second
	// reportGracePeriod is how long after a call's timeout its report may still arrive.
	reportGracePeriod = 5 * time.Second
	// ResultPendingTimeout is the time within which another report must follow a ResultPending report.
	ResultPendingTimeout = 30 * time.Second
	// queueTimeout is how long a call waits for its object or for an executor.
	queueTimeout = time.Minute
	// factsTTL is how long a lookup result may be used in decisions.
	factsTTL = 2 * time.Second
	// lookupTimeout caps the timeout of the calls that writ itself makes.
	lookupTimeout = 30 * time.Second

	maxAttempts         = 4
	firstRetryDelay     = 100 * time.Millisecond
	firstReconcileDelay = 200 * time.Millisecond
	maxReconcileDelay   = 10 * time.Minute
	defaultPlanTimeout  = time.Hour
	defaultHandleTTL    = time.Hour

	// MaxLeaseDuration is the maximum duration of a lease between renewals.
	MaxLeaseDuration = time.Hour
	// MaxDelegationDepth is the maximum number of delegations below a root grant.
	MaxDelegationDepth = 16
	// DefaultMaxUses is the use limit of a standing approval that sets none.
	DefaultMaxUses = 1000
	// These limit the standing approvals of one user and of one partition.
	maxStandingApprovalsPerUser      = 256
	maxStandingApprovalsPerPartition = 16384
	// MaxPageSize is the maximum number of items in one response.
	MaxPageSize = 1000

	// BytesPerRefusal is the number of stored bytes that count as one refusal in the refusal rate limit.
	BytesPerRefusal = 1 << 10

	retryAfterMillis = 250
)

// ResolveLimits returns the limits of p, with defaults for those that are not set.
func ResolveLimits(p *config.Policy) config.Limits {
	l := p.Limits
	return config.Limits{
		MaxOpenPerSubject:    cmp.Or(l.MaxOpenPerSubject, 20_000),
		MaxOpenPerTenant:     cmp.Or(l.MaxOpenPerTenant, 100_000),
		MaxUpstreamQueue:     cmp.Or(l.MaxUpstreamQueue, 2048),
		MaxObjectQueue:       cmp.Or(l.MaxObjectQueue, 512),
		MaxRefusalsPerSecond: cmp.Or(l.MaxRefusalsPerSecond, 50),
	}
}

func (d *decisionBuilder) getApprovalTTL() time.Duration {
	return d.tools.Policy.Approvals.TTL.OrDefault(15 * time.Minute)
}

// getDefaultPlanTimeout returns the deadline of a plan that sets none, which leaves a step the whole of approvals.ttl.
func (d *decisionBuilder) getDefaultPlanTimeout() time.Duration {
	if d.tools.Format < events.Format2 {
		return defaultPlanTimeout
	}
	return max(defaultPlanTimeout, d.getApprovalTTL())
}

func (d *decisionBuilder) getRepeatWindow() time.Duration {
	return d.tools.Policy.RepeatWindow.OrDefault(10 * time.Minute)
}

// computeBackoff returns initialDelay doubled doublingCount times, capped at maxDelay.
func computeBackoff(initialDelay time.Duration, doublingCount int, maxDelay time.Duration) time.Duration {
	return min(initialDelay<<min(doublingCount, 20), maxDelay)
}

// ResolveConcurrency returns the maximum number of calls that one executor may have in flight at an upstream.
func ResolveConcurrency(upstreamPolicy *config.UpstreamPolicy) int {
	return cmp.Or(upstreamPolicy.Concurrency, 512)
}
