package executor

import (
	"time"

	"golang.org/x/time/rate"

	"writ/bus/transport"
	"writ/events/mcpwire"
	"writ/services/executor/upstream"
)

// maxNotificationBytes limits one notification. Larger ones are dropped, as are those that exceed the rate limit.
const maxNotificationBytes = 64 << 10

// newRelay returns a function that filters the notifications of s and relays them to the gateways. opID is empty for notifications
// that belong to no operation.
func (e *Executor) newRelay(s *server, opID string, credentials ...string) func(upstream.Scope, string, []byte) {
	limiter := rate.NewLimiter(rate.Every(10*time.Millisecond), 200)
	return func(scope upstream.Scope, method string, params []byte) {
		if e.Relay == nil || len(params) > maxNotificationBytes || (method == mcpwire.Log || method == mcpwire.Progress) && !limiter.Allow() {
			return
		}
		e.Relay.Publish(&transport.Notification{
			OpID: opID, Upstream: s.name, Tenant: scope.Tenant, Subject: scope.Subject, ClientID: scope.Client,
			Method: method, Params: s.filter.FilterMessage(params, credentials...),
		})
	}
}

// relaysNotifications reports whether the caller receives the call's progress and log messages. They are suppressed if the tool
// has a release condition, because they could reveal a result that the condition withholds.
func (r *jobRun) relaysNotifications() bool {
	return r.call.GetOptions().RelayNotifications && r.tool.Release == nil
}
