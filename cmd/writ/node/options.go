package node

import (
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"strings"

	"writ/bus"
	"writ/services/config"
)

// The services that a node can run.
const (
	ServiceGateway  = "gateway"
	ServicePlanner  = "planner"
	ServicePolicy   = "policy"
	ServiceExecutor = "executor"
	ServiceAudit    = "audit"
	ServiceConsole  = "console"
	// ServiceNone selects a cluster member that only stores the log.
	ServiceNone = "none"
)

// AllServices lists every service that a node can run.
var AllServices = []string{ServiceGateway, ServicePlanner, ServicePolicy, ServiceExecutor, ServiceAudit, ServiceConsole}

// Cluster describes how a node connects to a replicated log. The zero value means a single node.
type Cluster struct {
	// NATS lists the URLs of an external cluster. CAFile holds the CA certificates that verify its servers.
	NATS   []string
	CAFile string
	// Member makes the embedded server a cluster member, if Member.Peers is not empty.
	bus.Member
}

func (c *Cluster) isClustered() bool { return len(c.NATS)+len(c.Peers) > 0 }

// BuildBusOptions returns the options that connect a bus on dir to the cluster.
func (c *Cluster) BuildBusOptions(dir string, logger *slog.Logger) bus.Options {
	opts := bus.Options{Dir: dir, Logger: logger, Servers: c.NATS, CA: c.CAFile}
	if len(c.Peers) > 0 {
		opts.Member = &c.Member
	}
	return opts
}

// runsAnyOf reports whether the node runs at least one of services.
func (o *Options) runsAnyOf(services ...string) bool {
	return len(o.Services) == 0 || slices.ContainsFunc(services, func(s string) bool { return slices.Contains(o.Services, s) })
}

func (o *Options) servesUpstream(upstream string) bool {
	return o.runsAnyOf(ServiceExecutor) && (len(o.Upstreams) == 0 || slices.Contains(o.Upstreams, upstream))
}

// Validate returns an error if the options are inconsistent.
func (o *Options) Validate() error {
	for _, name := range o.Services {
		switch {
		case name == ServiceNone && len(o.Services) > 1:
			return fmt.Errorf("--services %s cannot be combined with other services, got %s", ServiceNone, strings.Join(o.Services, ","))
		case name == ServiceNone && len(o.Peers) == 0:
			return fmt.Errorf("--services %s requires --peers", ServiceNone)
		case name != ServiceNone && !slices.Contains(AllServices, name):
			return fmt.Errorf("unknown service %q: expected any of %s, or, with --peers, only %s", name, strings.Join(AllServices, ", "), ServiceNone)
		}
	}
	switch {
	case !o.isClustered() && (!o.runsAnyOf(ServicePolicy) || !o.runsAnyOf(ServiceExecutor)):
		return fmt.Errorf("a single node must run the policy and executor services, but --services is %s: to split the services across nodes, add --nats or --peers", strings.Join(o.Services, ","))
	case !o.isClustered() && len(o.Upstreams) > 0:
		return fmt.Errorf("a single node must serve every upstream, but --upstreams is set to %s: to split the upstreams across nodes, add --nats or --peers", strings.Join(o.Upstreams, ","))
	case len(o.Upstreams) > 0 && !o.runsAnyOf(ServiceExecutor):
		return fmt.Errorf("--upstreams requires the executor service, but --services is %s: add executor to --services", strings.Join(o.Services, ","))
	case len(o.NATS) > 0 && o.BusListenAddress != "":
		return fmt.Errorf("--bus-listen cannot be combined with --nats, because callers connect to the external cluster: remove --bus-listen %s", o.BusListenAddress)
	}
	return nil
}

// IsUnusedKey reports whether a configuration key is needed only by services that run on other nodes. Such keys are not read, so a
// node needs only its own secrets.
func (o *Options) IsUnusedKey(key string) bool {
	switch {
	case key == "audit.checkpoints":
		return !o.runsAnyOf(ServiceAudit)
	case key == "notify":
		return !o.runsAnyOf(ServicePolicy)
	case strings.HasPrefix(key, "identity.issuers.") && strings.HasSuffix(key, ".sign_in"):
		return !o.runsAnyOf(ServiceGateway, ServicePlanner, ServiceAudit, ServiceConsole)
	}
	if rest, ok := strings.CutPrefix(key, "upstreams."); ok {
		name, setting, _ := strings.Cut(rest, ".")
		return slices.Contains([]string{"headers", "env", "auth", "results", "openapi", "operations", "exclude_operations", "header_arguments"}, setting) && !o.servesUpstream(name)
	}
	return false
}

// loadAndCheckConfig reads and checks the configuration. It marks the upstreams that this node does not serve as dormant.
func (o *Options) loadAndCheckConfig() (*config.File, error) {
	file, err := o.LoadConfig()
	if err != nil {
		return nil, err
	}
	file.Clustered = o.isClustered()
	for _, name := range o.Upstreams {
		if _, isKnown := file.Upstreams[name]; !isKnown {
			return nil, fmt.Errorf("--upstreams: there is no upstream %q; %s", name, config.SuggestName(name, slices.Sorted(maps.Keys(file.Upstreams)), "add it to the configuration"))
		}
	}
	for name, u := range file.Upstreams {
		if !o.servesUpstream(name) {
			u.Dormant = true
			file.Upstreams[name] = u
		}
	}
	return file, CheckConfig(file, o.Dir)
}
