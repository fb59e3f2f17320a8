package config

import (
	"cmp"
	"errors"
	"reflect"

	"writ/events"
)

// Worker identifies the programs that may connect to writ and serve an upstream's tools.
type Worker struct {
	Workload string `json:"workload" doc:"The workload whose own token may serve the upstream."`
	Tenant   string `json:"tenant,omitempty" doc:"The tenant of that token. The workers receive the calls of every tenant that the upstream serves. Default: the tenant named default."`
}

// ResolveTenant returns w.Tenant or its default.
func (w *Worker) ResolveTenant() string { return cmp.Or(w.Tenant, events.DefaultTenant) }

// computeAddress returns the UpstreamPolicy.Address of an upstream that w serves. It is also the upstream's target.
func (w *Worker) computeAddress() string { return HashParts("worker", w.ResolveTenant(), w.Workload) }

// validateWorker returns a Problem for each setting of u that does not apply to workers.
func (u *Upstream) validateWorker() error {
	var problems []error
	for _, setting := range []struct {
		key   string
		value any
	}{
		{"command", u.Command}, {"env", u.Env}, {"cwd", u.Cwd}, {"sandbox", u.Sandbox}, {"url", u.URL}, {"headers", u.Headers},
		{"auth", u.Auth}, {"instance", u.Instance}, {"owner_kit", u.OwnerKit},
		{"openapi", u.OpenAPI}, {"operations", u.Operations}, {"exclude_operations", u.ExcludedOperations}, {"header_arguments", u.HeaderArguments},
		{"max_instances", u.MaxInstances}, {"ca_file", u.CAFile}, {"roots", u.Roots}, {"apps", u.Apps},
	} {
		if !reflect.ValueOf(setting.value).IsZero() {
			problems = append(problems, Problem{Path: setting.key, Message: setting.key + " does not apply to a worker; remove the key"})
		}
	}
	return errors.Join(problems...)
}
