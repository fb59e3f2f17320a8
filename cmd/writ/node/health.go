package node

import (
	"context"
	"encoding/json/v2"
	"errors"
	"io"
	"maps"
	"net/http"
	"slices"
	"time"

	"writ/bus"
	"writ/events"
	"writ/events/auditapi"
	"writ/services/notify"
)

// healthTimeout is how long a health report waits for the rest of the cluster.
const healthTimeout = 4 * time.Second

// outageHealthTimeout replaces healthTimeout on a single node after a write error.
const outageHealthTimeout = 500 * time.Millisecond

// Health is one node's view of itself and of its cluster.
type Health struct {
	Services []string `json:"services"`
	// FreeBytes is the free space on the data directory's disk. HasCapacity is true if new calls are accepted.
	FreeBytes   uint64 `json:"free"`
	HasCapacity bool   `json:"room"`
	// WriteError is the failed write from which the node has not yet recovered.
	WriteError string `json:"write_error,omitempty"`
	// ArchiveError identifies a missing or corrupt archived entry.
	ArchiveError string `json:"archive_error,omitempty"`
	// NATS is nil on a single node. InSyncReplicas is the number of in-sync replicas of each partition.
	NATS           *bus.ClusterStatus `json:"nats,omitempty"`
	InSyncReplicas []int              `json:"copies,omitempty"`
	// Status lists every partition, with or without a leader. It is nil on a member that runs no services.
	Status *events.Status `json:"status,omitempty"`
	Lags   []Lag          `json:"lags,omitempty"`
	// UnservedUpstreams have no executor. WithheldTools are listed to no caller, because of a changed contract or a fault.
	UnservedUpstreams []string `json:"unserved,omitempty"`
	WithheldTools     []string `json:"withheld,omitempty"`
	// MissingWorkers maps each worker upstream that has no connected worker to its workload.
	MissingWorkers map[string]string `json:"missing_workers,omitempty"`
	// Witnesses is empty on a node without the audit service.
	Witnesses []auditapi.WitnessStatus `json:"witnesses,omitempty"`
	// SIEM is empty unless the node runs the policy service.
	SIEM []notify.SIEMStatus `json:"siem,omitempty"`
	// Format is nil on a node that reads only format 1.
	Format *FormatStatus `json:"format,omitempty"`
	// CertificateExpiry is when the --tls-cert certificate expires.
	CertificateExpiry time.Time `json:"certificate_expires,omitzero"`
	// Sandbox is nil unless the configuration was checked and has a stdio tool server.
	Sandbox *SandboxHealth `json:"sandbox,omitempty"`
	// ConfigError is the error that loading the configuration file would return now. ConfigDiffers is true if the file differs
	// from the active configuration.
	ConfigError   string `json:"configuration_error,omitempty"`
	ConfigDiffers bool   `json:"configuration_differs,omitzero"`
}

// Lag is the number of a partition's entries that one of the node's services has not read yet.
type Lag struct {
	Service    string `json:"service"`
	Partition  int    `json:"partition"`
	EntryCount uint64 `json:"entries"`
}

// mountHealth serves the full health report as an admin command, and the metrics without authentication.
func (n *Node) mountHealth() {
	n.mux.Handle("GET "+metricsPath, n.metrics.newHandler(n))
	n.handleAdminCommand("health", func(r *http.Request, w io.Writer) error {
		h := n.buildHealth(r.Context())
		if r.FormValue("configuration") != "" {
			n.checkConfiguration(r.Context(), h)
		}
		return json.MarshalWrite(w, h)
	})
}

// serveReadiness serves /readyz on a node that has started and is not draining.
func (n *Node) serveReadiness(w http.ResponseWriter) {
	err := n.Bus.CheckStorage()
	if err == nil && !n.Bus.HasQuorum() {
		err = errors.New("this node cannot reach a majority of its cluster's NATS servers: run writ doctor")
	}
	if err != nil {
		http.Error(w, err.Error(), http.StatusServiceUnavailable)
		return
	}
	_, _ = io.WriteString(w, "ok\n") // Fails only if the client has disconnected.
}

func (n *Node) buildHealth(ctx context.Context) *Health {
	ctx, cancel := context.WithTimeout(ctx, healthTimeout)
	defer cancel()
	h := &Health{Services: n.Services, HasCapacity: n.Bus.HasCapacity(), NATS: n.Bus.ClusterStatus(), Format: n.getFormatStatus()}
	if len(h.Services) == 0 {
		h.Services = AllServices
	}
	h.FreeBytes, _ = n.Bus.DataDir().ReadFreeBytes() // An error is reported as zero free bytes.
	if err := n.Bus.FindStorageError(); err != nil {
		h.WriteError = err.Error()
		if h.NATS == nil { // A leader whose append is blocked does not respond to queries.
			ctx, cancel = context.WithTimeout(ctx, outageHealthTimeout)
			defer cancel()
		}
	}
	if err := n.Logs.CheckArchives(); err != nil {
		h.ArchiveError = err.Error()
	}
	if certificate := n.certificate.Load(); certificate != nil {
		h.CertificateExpiry = certificate.Leaf.NotAfter
	}
	if n.audit != nil {
		h.Witnesses = n.audit.ListWitnessStatuses()
	}
	if n.Ingress == nil {
		return h
	}
	replicaCounts := make(chan []int, 1)
	go func() { replicaCounts <- n.Logs.CountInSyncReplicas(ctx, n.PolicyClient.PartitionCount()) }()
	if response, err := n.PolicyClient.Query(ctx, nil, events.Query{Topic: events.TopicStatus}); err == nil {
		h.Status = response.QueryResult.Status
		n.checkTools(ctx, h)
	} else {
		h.Status = new(events.Status)
		for partition := range n.PolicyClient.PartitionCount() {
			h.Status.Partitions = append(h.Status.Partitions, events.PartitionStatus{Partition: partition})
		}
	}
	for _, p := range h.Status.Partitions {
		addLag := func(service string, readCount uint64) {
			h.Lags = append(h.Lags, Lag{service, p.Partition, p.EntryCount - min(readCount, p.EntryCount)})
		}
		if n.runsAnyOf(ServicePolicy) && p.Leader != "" {
			addLag(ServicePolicy, n.leadership.LoadAppliedSeq(p.Partition))
		}
		if n.audit != nil && p.Leader != "" {
			addLag(ServiceAudit, n.audit.GetIndexedSeq(p.Partition))
		}
	}
	if n.siemExporter != nil {
		h.SIEM = n.siemExporter.ListStatuses(ctx)
	}
	h.InSyncReplicas = <-replicaCounts
	return h
}

func (n *Node) checkTools(ctx context.Context, h *Health) {
	tools, err := n.PolicyClient.LoadCatalog(ctx)
	if err != nil {
		return
	}
	h.MissingWorkers = map[string]string{}
	for _, name := range slices.Sorted(maps.Keys(tools.Policy.UpstreamPolicies)) {
		isServed := slices.ContainsFunc(h.Status.Workers, func(w events.Worker) bool { return !w.Draining && slices.Contains(w.Upstreams, name) })
		if worker := tools.Policy.UpstreamPolicies[name].Worker; !isServed && worker != nil {
			h.MissingWorkers[name] = worker.Workload
		} else if !isServed && !tools.Policy.UpstreamPolicies[name].Isolated { // An imported server runs only during a host session.
			h.UnservedUpstreams = append(h.UnservedUpstreams, name)
		}
	}
	for _, t := range tools.Tools() {
		if t.Changed || t.Fault != "" {
			h.WithheldTools = append(h.WithheldTools, t.Name)
		}
	}
}

// checkConfiguration loads the configuration file as a reload or a restart would, without applying it, and stores the results in
// h.
func (n *Node) checkConfiguration(ctx context.Context, h *Health) {
	n.configMu.Lock()
	defer n.configMu.Unlock()
	file, err := n.loadAndCheckConfig()
	if err == nil {
		file, err = n.importedUpstreams.AddUpstreams(file)
	}
	if err == nil {
		h.Sandbox = n.checkSandbox(file)
	}
	if err != nil {
		h.ConfigError = err.Error()
	} else if n.Ingress != nil && len(file.Upstreams) > 0 {
		isActive, err := n.isActiveConfig(ctx, file)
		h.ConfigDiffers = err == nil && !isActive
	}
}
