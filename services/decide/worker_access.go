package decide

import (
	"fmt"
	"slices"

	"writ/events"
	"writ/services/config"
)

// checkWorkerAccess returns a refusal unless principal, whose credential is valid, may serve q.Upstream as a worker.
func (d *decisionBuilder) checkWorkerAccess(principal *events.Principal, q *events.Query) *events.Refusal {
	const workloadTokenRequired = "only a workload's own token can serve an upstream, and this token "
	upstreamPolicy := d.tools.Policy.UpstreamPolicies[q.Upstream]
	worker := upstreamPolicy.Worker
	switch {
	case principal.HasRole(events.RoleAuditor):
		return newAuditorRefusal(events.NotPermitted)
	case principal.IsUser:
		return newRefusal(events.NotPermitted, workloadTokenRequired+"is a user token")
	case principal.Delegated || len(principal.Delegators) > 0:
		return newRefusal(events.NotPermitted, workloadTokenRequired+"is delegated")
	case principal.Workload == "":
		return newRefusal(events.NotPermitted, workloadTokenRequired+"has no workload")
	case !isWorkloadGrant(buildRootGrant(principal)):
		return newRefusal(events.NotPermitted, workloadTokenRequired+"has a subject that differs from its workload")
	case worker == nil || worker.Workload != principal.Workload || worker.ResolveTenant() != principal.Tenant ||
		len(principal.Upstreams) > 0 && !slices.Contains(principal.Upstreams, q.Upstream):
		// One refusal covers all these cases, so that it does not reveal another tenant's upstreams.
		return newRefusal(events.NotPermitted, fmt.Sprintf("the configuration has no upstream %q whose worker is workload %q of tenant %q", q.Upstream, principal.Workload, principal.Tenant))
	case q.UpstreamAddress != "" && q.UpstreamAddress != upstreamPolicy.Address:
		refusal := newRefusal(events.UpstreamUnavailable, "the worker settings of upstream "+q.Upstream+" in the executor's configuration differ from the recorded settings")
		refusal.RetryAfter = 1000
		return refusal
	}
	return nil
}

// checkWorkerFormat refuses the policy next if it has a worker upstream and the log is in format 1.
func (d *decisionBuilder) checkWorkerFormat(next *config.Policy) *events.Refusal {
	for _, name := range listSortedKeys(next.UpstreamPolicies) {
		if next.UpstreamPolicies[name].Worker != nil && d.tools.Format < events.Format2 {
			return newRefusal(events.InvalidRequest, fmt.Sprintf("the configuration was refused: upstreams.%s.worker needs log format 2; upgrade every node first (the log has format %d)", name, max(d.tools.Format, 1)))
		}
	}
	return nil
}
