// Package node runs writ's services in one process. It opens the bus and the stores, starts the selected services in dependency
// order, applies the configuration, and serves HTTP, health checks and metrics.
package node

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"os"
	"reflect"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"writ/bus/datadir"
	"writ/bus/inflight"
	"writ/bus/tracing"
	"writ/bus/transport"
	"writ/bus/workerrpc"
	"writ/cmd/writ/hosts"
	"writ/cmd/writ/hostsession"
	"writ/cmd/writ/localserver"
	"writ/cmd/writ/node/storage"
	"writ/events"
	"writ/events/keyring"
	"writ/services/audit"
	"writ/services/config"
	"writ/services/console/authserver"
	"writ/services/executor"
	"writ/services/executor/sandbox"
	"writ/services/executor/upstream"
	"writ/services/identity"
	"writ/services/ingress"
	"writ/services/notify"
	"writ/services/policy"
	"writ/services/policyclient"
)

const (
	// DrainTimeout is how long a shutdown waits for calls in flight.
	DrainTimeout = 30 * time.Second
)

// Options configure a Node.
type Options struct {
	// Dir is the data directory.
	Dir string
	// ListenAddress is the HTTP address, and BusListenAddress is the NATS address. If BusListenAddress is empty, the bus reuses its
	// previous port.
	ListenAddress, BusListenAddress string
	// CertFile and KeyFile enable TLS on both addresses. Without them, ListenAddress must be on loopback unless BehindProxy is
	// set.
	CertFile, KeyFile string
	BehindProxy       bool
	Cluster
	// Services are the services that the node runs, and Upstreams are the upstreams that its executor serves. An empty list means
	// all.
	Services, Upstreams []string
	// LoadConfig reads the configuration, at startup and on every reload.
	LoadConfig func() (*config.File, error)
	// Author is recorded as the author of the initial configuration.
	Author string
	Origin localserver.Origin
	Logger *slog.Logger
	// NewUpstream, if set, replaces the executor's MCP client. Tests and benchmarks use it.
	NewUpstream func(name string, cfg config.Upstream, opts upstream.Options) executor.Upstream

	// initialConfig, if set, replaces LoadConfig at startup.
	initialConfig *config.File
}

// Node is a running writ server.
type Node struct {
	Options
	// URL is the node's HTTP address. localURL is a loopback address without TLS, for commands on this machine.
	URL      string
	localURL string
	*storage.Stores
	Transport    transport.Transport
	workerRouter *workerrpc.Router
	relay        *transport.Relay
	memoryBudget *inflight.Budget
	PolicyClient *policyclient.Client
	Ingress      *ingress.Service
	Issuer       *identity.Issuer
	// HostSessions serves `writ connect`.
	HostSessions *hostsession.Server

	// ctx is the lifetime of the services. It is cancelled after the drain.
	ctx  context.Context
	keys *keyring.Keyring
	mux  *http.ServeMux
	// isReady is true from the end of startup until the drain begins.
	isReady atomic.Bool
	// hasStarted stays true during the drain. inFlightRequests counts the POST requests that have no response yet.
	hasStarted       atomic.Bool
	inFlightRequests atomic.Int64
	certificate      atomic.Pointer[tls.Certificate]
	leadership       policy.Leadership
	metrics          *metrics
	tracer           *tracing.Tracer
	fatalErrors      chan error
	stopRequests     chan struct{}
	restartRequests  chan struct{}
	// formatBlockers describes what delays the switch to the newest log format.
	formatBlockers atomic.Pointer[[]string]
	// drains finish the work in flight, and closers then release resources. Both run in reverse order.
	drains       []func(context.Context) error
	closers      []func() error
	serviceGroup sync.WaitGroup

	verifier    atomic.Pointer[identity.Verifier]
	authServer  *authserver.Server
	credentials *identity.Credentials
	executor    *executor.Executor
	audit       *audit.Service
	// siemExporter is nil unless the node runs the policy service.
	siemExporter                    *notify.SIEMExporter
	overloadedCalls, rejectedTokens refusalCounter
	// subjectRevokers delete what is stored outside the log for a revoked subject. Append to it only during startup.
	subjectRevokers []func(ctx context.Context, tenant, subject string) error
	// importedUpstreams names the tool servers that agent hosts have launched through writ.
	importedUpstreams *hosts.UpstreamRegistry

	// configMu is held while a configuration is applied. reloaders pass the new configuration to the services.
	configMu  sync.Mutex
	reloaders []func(*config.File) error
	// baseConfig is the applied configuration without importedUpstreams.
	baseConfig atomic.Pointer[config.File]
	// appliedConfig is the configuration that the services last received. configMu guards it.
	appliedConfig *config.File
	// signingKeys is the most recently loaded keyring, including keys added by rotation. configMu guards it.
	signingKeys *keyring.Keyring
}

// Start starts a node, and returns once it serves calls. ctx bounds only the startup.
func Start(ctx context.Context, opts Options) (*Node, error) {
	if err := opts.Validate(); err != nil {
		return nil, err
	}
	var err error
	file := opts.initialConfig
	if file == nil {
		if file, err = opts.loadAndCheckConfig(); err != nil {
			return nil, err
		}
	}
	n := &Node{Options: opts, mux: http.NewServeMux(), fatalErrors: make(chan error, 1), stopRequests: make(chan struct{}, 1), restartRequests: make(chan struct{}, 1), metrics: newMetrics()}
	lifetimeCtx, cancelLifetime := context.WithCancel(context.WithoutCancel(ctx))
	n.ctx = lifetimeCtx

	// A service that fails during startup aborts the startup.
	startResult := make(chan error, 1)
	startCtx, cancelStart := context.WithCancel(ctx)
	defer cancelStart()
	go func() { startResult <- n.startServices(startCtx, file, cancelLifetime) }()
	select {
	case err = <-startResult:
	case err = <-n.fatalErrors:
		cancelStart()
		cancelLifetime()
		<-startResult //nolint:errcheck // This error only reports the cancellation.
	case <-ctx.Done():
		cancelLifetime()
		err = errors.Join(fmt.Errorf("the node was interrupted while starting: %w", context.Cause(ctx)), <-startResult)
	}
	if err != nil {
		return nil, errors.Join(err, n.Abort())
	}
	return n, nil
}

func (n *Node) startServices(ctx context.Context, file *config.File, cancelLifetime context.CancelFunc) (err error) {
	if n.keys, err = n.openKeyring(n.Dir, true); err == nil {
		err = n.checkExecutorCredential(file)
	}
	if err != nil {
		cancelLifetime()
		return err
	}
	if err = n.startTracing(ctx); err == nil {
		err = n.startBus(ctx)
	}
	if err != nil {
		cancelLifetime()
		return err
	}
	n.closers = append(n.closers, func() error {
		cancelLifetime()
		n.serviceGroup.Wait()
		return nil
	})
	n.runService("memory", n.manageMemory)
	if n.importedUpstreams, err = hosts.OpenUpstreamRegistry(n.Dir); err != nil {
		return err
	}
	for _, step := range []struct {
		isEnabled bool
		start     func(context.Context, *config.File) error
	}{
		{true, n.startHTTP}, {true, n.startIdentity}, {n.runsAnyOf(AllServices...), n.startPolicy}, {true, n.startLogins}, {true, n.upgradeFormat},
		{n.runsAnyOf(ServiceAudit), n.startAudit}, {n.runsAnyOf(ServiceExecutor), n.startExecutor}, {n.runsAnyOf(ServiceGateway, ServicePlanner, ServiceConsole), n.startCallerEndpoints},
		{n.runsAnyOf(ServiceConsole), n.startConsole}, {n.runsAnyOf(ServiceGateway), n.startGateway}, {n.runsAnyOf(ServicePolicy), n.startNotifier},
		{n.runsAnyOf(ServicePolicy), n.startSIEMExporter},
		{true, n.startHostSessions}, {n.runsAnyOf(AllServices...), n.applyInitialConfig},
	} {
		if !step.isEnabled {
			continue
		}
		if err := step.start(ctx, file); err != nil {
			return err
		}
	}
	n.startPendingActs(ctx)
	n.mountPartitionsCommand()
	n.mountMaintenanceCommands()
	n.mountStopCommand()
	n.mountHealth()
	n.hasStarted.Store(true)
	n.isReady.Store(true)
	unpublish, err := localserver.Publish(n.Dir, localserver.Info{URL: n.localURL, NATS: n.Bus.URL(), PID: os.Getpid(), Origin: n.Origin})
	if err != nil {
		return err
	}
	// unpublish runs last, because a process that finds no server may start one or delete the directory.
	n.closers = slices.Insert(n.closers, 0, unpublish)
	_, err = n.reloadKeys() // writ keys could not notify the node before Publish
	return err
}

// runService runs service in a goroutine for the node's lifetime. An error before the node stops is sent to Failed.
func (n *Node) runService(name string, service func(context.Context) error) {
	n.serviceGroup.Go(func() {
		if err := service(n.ctx); err != nil && n.ctx.Err() == nil {
			select {
			case n.fatalErrors <- fmt.Errorf("%s: %w", name, err):
			default:
			}
		}
	})
}

// waitForFailure returns a service that only forwards an error from failed.
func waitForFailure(failed <-chan error) func(context.Context) error {
	return func(ctx context.Context) error {
		select {
		case err := <-failed:
			return err
		case <-ctx.Done():
			return nil
		}
	}
}

// Failed receives the error of the first service that fails. The caller must then call Abort.
func (n *Node) Failed() <-chan error { return n.fatalErrors }

// Close waits until the work in flight has finished or ctx is done, and then stops the node.
func (n *Node) Close(ctx context.Context) error {
	n.isReady.Store(false)
	ctx, cancelDrain := context.WithCancel(ctx)
	defer cancelDrain()
	go n.cancelOnQuorumLoss(ctx, cancelDrain)
	var errs []error
	for _, drain := range slices.Backward(n.drains) {
		errs = append(errs, drain(ctx))
	}
	return errors.Join(append(errs, n.Abort())...)
}

// Abort stops the node without waiting for the work in flight.
func (n *Node) Abort() error {
	var errs []error
	for _, closer := range slices.Backward(n.closers) {
		errs = append(errs, closer())
	}
	return errors.Join(errs...)
}

func (n *Node) startIdentity(_ context.Context, file *config.File) error {
	n.Issuer, n.signingKeys = identity.NewIssuer(n.keys), n.keys
	verifier, err := identity.NewVerifier(n.Issuer, n.URL, file.Identity)
	if err != nil {
		return err
	}
	verifier.OnRejected = n.countRejectedToken
	n.verifier.Store(verifier)
	n.credentials = identity.NewCredentials(n.Issuer, n.URL, n.Dir, file)
	identityConfig := file.Identity
	n.reloaders = append(n.reloaders, func(f *config.File) error {
		n.credentials.Reload(f)
		if reflect.DeepEqual(identityConfig, f.Identity) {
			return nil
		}
		if err := verifier.Reload(f.Identity); err != nil {
			return err
		}
		identityConfig = f.Identity
		// The bus verifies a token only on connection, and the new settings may restrict or invalidate it.
		return n.Bus.DisconnectCallers()
	})
	return nil
}

func (n *Node) startAudit(_ context.Context, file *config.File) error {
	service, err := audit.Open(audit.Options{
		Bus: n.Bus, Logs: n.Logs, Vault: n.Vault, DataDir: n.Bus.DataDir(), Erasures: datadir.NewErasureList(datadir.ErasuresPath(n.Dir), n.keys),
		Keys: n.keys, Dir: localserver.GetAuditStateDir(n.Dir), Settings: file.Audit, Logger: n.Logger,
		Retention: retentionSource{n}, LegalHolds: n.PolicyClient, RecordAdminAct: n.RecordAdminAct,
		RecordErasure: func(ctx context.Context, e *events.Erasure, legalHoldsVersion uint64) error {
			_, err := n.PolicyClient.SendSystemCommand(ctx, events.System{Erasure: e, LegalHoldsVersion: legalHoldsVersion})
			if err == nil && e.Subject != "" {
				err = errors.Join(n.credentials.DeleteSubjectLogins(ctx, e.Tenant, e.Subject), localserver.TruncateLogs(n.Dir))
			}
			return err
		},
	})
	if err != nil {
		return err
	}
	n.audit = service
	n.runService("audit", func(ctx context.Context) error { return errors.Join(service.Run(ctx, func() {}), service.Close()) })
	n.reloaders = append(n.reloaders, func(f *config.File) error {
		service.Reload(f.Audit)
		return nil
	})
	return nil
}

func (n *Node) startExecutor(context.Context, *config.File) error {
	instanceLockID, err := n.loadInstanceLockID()
	if err != nil {
		return err
	}
	toolSandbox, err := sandbox.New(n.Dir)
	if err != nil {
		return err
	}
	n.executor, err = executor.Start(n.ctx, executor.Options{
		Transport: n.Transport, Relay: n.relay, Logs: n.Logs, Vault: n.Vault, Formats: n.Bus.DataDir(), MemoryBudget: n.memoryBudget, IsTransient: n.Bus.IsTransient,
		Policy: n.PolicyClient, SubmitCall: n.Ingress.SubmitInternalCall, Tracer: n.tracer,
		InstanceLockID: instanceLockID + "/executor", Logger: n.Logger, GetCredential: n.credentials.GetAuthorization, NewUpstream: n.NewUpstream,
		OnUnauthorized: n.credentials.MarkRejected, Secrets: n.keys.ListSecrets(), ListSecrets: n.listSecrets, Sandbox: toolSandbox,
		FindHostSession: n.findHostSession, Accounts: n.credentials,
		Workers: executor.WorkerOptions{Router: n.workerRouter, Policy: n.PolicyClient, JobKey: n.keys.Derive("worker job id")},
	})
	if err != nil {
		return err
	}
	n.runService("executor", waitForFailure(n.executor.Failed()))
	n.drains = append(n.drains, n.executor.Drain)
	n.closers = append(n.closers, n.executor.Close)
	return nil
}
