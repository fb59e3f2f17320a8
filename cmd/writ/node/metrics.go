package node

import (
	"net/http"
	"strconv"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"writ/events"
)

const (
	metricsPath = "/metrics"
	// healthCacheTTL is how long one health report serves all scrapes, so that scrapes cannot overload a leader.
	healthCacheTTL = time.Second
)

// metrics are served without authentication, so they contain only counts: no label names a tenant, a subject, a tool or an
// upstream.
type metrics struct {
	appendDuration prometheus.Histogram
	recordCount    prometheus.Counter
	outcomeCount   *prometheus.CounterVec

	mu             sync.Mutex
	healthCachedAt time.Time
	cachedHealth   *Health
}

func newMetrics() *metrics {
	m := &metrics{
		appendDuration: prometheus.NewHistogram(prometheus.HistogramOpts{
			Name: "writ_append_seconds", Help: "Time for this node's log entries to become durable.", Buckets: prometheus.ExponentialBuckets(0.00025, 2.5, 12),
		}),
		recordCount:  prometheus.NewCounter(prometheus.CounterOpts{Name: "writ_records_total", Help: "Records that this node has appended."}),
		outcomeCount: prometheus.NewCounterVec(prometheus.CounterOpts{Name: "writ_outcomes_total", Help: "Outcomes that this node has recorded."}, []string{"state"}),
	}
	// Each series is created up front, because increase() would miss the event that created it.
	for _, state := range []events.State{events.Committed, events.Failed, events.NotStarted, events.OutcomeUnknown, events.ResponseLost} {
		m.outcomeCount.WithLabelValues(string(state))
	}
	return m
}

// recordAppend counts one appended entry. It is called after the entry's responses have been sent.
func (m *metrics) recordAppend(records []*events.Record, duration time.Duration) {
	m.appendDuration.Observe(duration.Seconds())
	m.recordCount.Add(float64(len(records)))
	countsByState := map[events.State]float64{}
	for _, r := range records {
		for i := range r.Events {
			if e := &r.Events[i]; e.Kind == events.OpSettled {
				countsByState[e.State]++
			}
		}
	}
	for state, count := range countsByState {
		m.outcomeCount.WithLabelValues(string(state)).Add(count)
	}
}

func (m *metrics) newHandler(n *Node) http.Handler {
	registry := prometheus.NewRegistry()
	registry.MustRegister(m.appendDuration, m.recordCount, m.outcomeCount, healthCollector{n},
		collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	return promhttp.HandlerFor(registry, promhttp.HandlerOpts{MaxRequestsInFlight: 16})
}

func (m *metrics) getCachedHealth(n *Node) *Health {
	m.mu.Lock()
	defer m.mu.Unlock()
	if time.Since(m.healthCachedAt) >= healthCacheTTL {
		m.cachedHealth = n.buildHealth(n.ctx)
		m.healthCachedAt = time.Now()
	}
	return m.cachedHealth
}

// healthCollector exports a node's Health. It is an unchecked collector, because its series depend on the node's services.
type healthCollector struct{ *Node }

func (healthCollector) Describe(chan<- *prometheus.Desc) {}

func (c healthCollector) Collect(out chan<- prometheus.Metric) {
	sendMetric := func(kind prometheus.ValueType, name, help string, value float64, labels prometheus.Labels) {
		out <- prometheus.MustNewConstMetric(prometheus.NewDesc(name, help, nil, labels), kind, value)
	}
	sendGauge := func(name, help string, value float64, labels prometheus.Labels) {
		sendMetric(prometheus.GaugeValue, name, help, value, labels)
	}
	partitionLabels := func(n int) prometheus.Labels { return prometheus.Labels{"partition": strconv.Itoa(n)} }
	boolToFloat := map[bool]float64{true: 1}

	h := c.metrics.getCachedHealth(c.Node)
	sendGauge("writ_disk_free_bytes", "Free space on the data directory's disk.", float64(h.FreeBytes), nil)
	sendGauge("writ_room", "1 unless new calls are refused because of a full disk, a failed write or unsafe NATS settings.", boolToFloat[h.HasCapacity], nil)
	sendGauge("writ_write_failed", "1 from a failed write to the data directory until the node has recovered.", boolToFloat[h.WriteError != ""], nil)
	sendGauge("writ_archive_unavailable", "1 while an archive file is missing, or known to be corrupt.", boolToFloat[h.ArchiveError != ""], nil)
	if !h.CertificateExpiry.IsZero() {
		sendGauge("writ_certificate_expiry_timestamp_seconds", "When the TLS certificate expires.", float64(h.CertificateExpiry.Unix()), nil)
	}
	if h.NATS != nil {
		sendGauge("writ_nats_servers_missing", "NATS servers that do not respond to this node.", float64(h.NATS.CountMissing()), nil)
	}
	if h.Status == nil {
		return
	}
	answered, overloaded, unanswered := c.Ingress.CountCalls()
	for result, count := range map[string]uint64{"answered": answered, "overloaded": overloaded, "unanswered": unanswered} {
		sendMetric(prometheus.CounterValue, "writ_calls_total", "Calls that this node has received, over all protocols.", float64(count), prometheus.Labels{"answer": result})
	}
	sendGauge("writ_calls_in_flight", "Calls that await their first response at this node.", float64(c.Ingress.PendingCallCount()), nil)
	for n, replicaCount := range h.InSyncReplicas {
		sendGauge("writ_partition_copies", "In-sync replicas of the partition's log.", float64(replicaCount), partitionLabels(n))
	}
	for _, lag := range h.Lags {
		labels := partitionLabels(lag.Partition)
		labels["service"] = lag.Service
		sendGauge("writ_lag_entries", "Entries that a service of this node has yet to read.", float64(lag.EntryCount), labels)
	}
	for _, status := range h.SIEM {
		labels := prometheus.Labels{"siem": strconv.Itoa(status.Index)}
		sendGauge("writ_siem_failing", "1 if this node's last attempt to send to the SIEM, or to measure its lag, failed.", boolToFloat[status.SendError+status.LagError != ""], labels)
		if status.LagError == "" {
			sendGauge("writ_siem_lag_seconds", "Age of the oldest audit record that the SIEM has not accepted.", status.LagSeconds, labels)
		}
	}
	allHaveLeader := true
	for _, p := range h.Status.Partitions {
		allHaveLeader = allHaveLeader && p.Leader != ""
		sendGauge("writ_partition_led", "1 if a leader of the partition responds to this node.", boolToFloat[p.Leader != ""], partitionLabels(p.Partition))
		sendGauge("writ_partition_led_here", "1 if this node leads the partition.", boolToFloat[c.leadership.IsLeader(p.Partition)], partitionLabels(p.Partition))
		if p.Leader != "" {
			sendGauge("writ_partition_entries", "Entries in the partition's log.", float64(p.EntryCount), partitionLabels(p.Partition))
		}
	}
	if !allHaveLeader { // Totals that omit a partition would be mistaken for complete ones.
		return
	}
	s := h.Status
	for state, count := range map[events.State]int{events.Pending: s.PendingCount, events.AwaitingApproval: s.AwaitingApprovalCount, events.Started: s.StartedCount, events.OutcomeUnknown: s.OutcomeUnknownCount} {
		sendGauge("writ_open_operations", "Open operations, in the whole cluster.", float64(count), prometheus.Labels{"state": string(state)})
	}
	sendGauge("writ_alarms", "Operations whose late outcome contradicted a manual resolution.", float64(s.AlarmCount), nil)
	sendGauge("writ_upstreams_unserved", "Upstreams that no executor serves.", float64(len(h.UnservedUpstreams)), nil)
	sendGauge("writ_tools_withheld", "Tools that have changed since they were pinned, or cannot be used.", float64(len(h.WithheldTools)), nil)
}
