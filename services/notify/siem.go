package notify

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"time"

	"golang.org/x/net/http/httpguts"

	"writ/events"
	"writ/events/auditapi"
	"writ/services/config"
)

// SIEMOptions holds the dependencies of a SIEMExporter.
type SIEMOptions struct {
	// IsSender reports whether this node is the one that sends the records.
	IsSender func() bool
	Audit    auditapi.Client
	Cursors  CursorStore
	Logger   *slog.Logger
	// PollInterval is the interval between calls of IsSender, and the initial retry delay. The default is one second.
	PollInterval time.Duration
}

// SIEMExporter sends every audit record to each configured SIEM, in order and at least once. The log is its only queue.
type SIEMExporter struct {
	opts SIEMOptions

	mu      sync.Mutex
	senders []*siemSender
}

// SIEMStatus is the delivery state of one SIEM.
type SIEMStatus struct {
	// Index is the SIEM's index in audit.siem.
	Index int `json:"index"`
	// LagSeconds is the age of the oldest record that the SIEM has not accepted, or zero if there is none.
	LagSeconds float64 `json:"lag_seconds"`
	// LagError is set if LagSeconds is unknown. SendError is the error of the last attempt, if this node made it.
	LagError  string `json:"lag_error,omitempty"`
	SendError string `json:"send_error,omitempty"`
}

// NewSIEMExporter returns an exporter without endpoints. Call Reload to add them.
func NewSIEMExporter(opts SIEMOptions) *SIEMExporter {
	if opts.PollInterval == 0 {
		opts.PollInterval = time.Second
	}
	return &SIEMExporter{opts: opts}
}

// CheckSIEMConfig validates endpoints. It makes no network requests.
func CheckSIEMConfig(endpoints []config.SIEM) (err error) {
	for i, endpoint := range endpoints {
		problem := checkEndpointURL(endpoint.URL)
		for name, value := range endpoint.Headers {
			if !httpguts.ValidHeaderFieldName(name) || !httpguts.ValidHeaderFieldValue(value) {
				problem = fmt.Errorf("the header %.80q has an invalid name or value", name)
			}
		}
		if siemFormats[endpoint.Format] == nil {
			problem = fmt.Errorf("format must be ocsf or otlp, got %.80q", endpoint.Format)
		}
		if first := slices.IndexFunc(endpoints, func(other config.SIEM) bool { return formatSIEMCursorKey(other) == formatSIEMCursorKey(endpoint) }); first < i {
			problem = fmt.Errorf("url, format and tenant equal those of audit.siem[%d]", first)
		}
		if problem != nil {
			err = errors.Join(err, fmt.Errorf("audit.siem[%d]: %w", i, problem))
		}
	}
	return err
}

// Reload applies endpoints, which have passed CheckSIEMConfig.
func (e *SIEMExporter) Reload(endpoints []config.SIEM) {
	e.mu.Lock()
	defer e.mu.Unlock()
	previous := e.senders
	e.senders = nil
	for i, endpoint := range endpoints {
		if i < len(previous) && fmt.Sprint(previous[i].SIEM) == fmt.Sprint(endpoint) {
			e.senders = append(e.senders, previous[i])
		} else {
			e.senders = append(e.senders, &siemSender{SIEM: endpoint, index: i, opts: &e.opts})
		}
	}
}

func (e *SIEMExporter) listSenders() []*siemSender {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.senders
}

// Run sends records until ctx is done.
func (e *SIEMExporter) Run(ctx context.Context) {
	stopBySender := map[*siemSender]func(){}
	for isRunning := true; isRunning; {
		var enabled []*siemSender
		if isRunning = events.Sleep(ctx, e.opts.PollInterval); isRunning && e.opts.IsSender() {
			enabled = e.listSenders()
		}
		// A sender stops before its replacement starts, because they may share a cursor.
		for sender, stop := range stopBySender {
			if !slices.Contains(enabled, sender) {
				stop()
				delete(stopBySender, sender)
			}
		}
		for _, sender := range enabled {
			if stopBySender[sender] == nil {
				stopBySender[sender] = sender.start(ctx)
			}
		}
	}
}

// ListStatuses returns the state of each SIEM. The lag is computed from the stored cursor, so any node can report it.
func (e *SIEMExporter) ListStatuses(ctx context.Context) (statuses []SIEMStatus) {
	for _, sender := range e.listSenders() {
		status := SIEMStatus{Index: sender.index}
		if lag, err := sender.measureLag(ctx); err != nil {
			status.LagError = err.Error()
		} else {
			status.LagSeconds = lag.Seconds()
		}
		if message := sender.lastError.Load(); message != nil {
			status.SendError = *message
		}
		statuses = append(statuses, status)
	}
	return statuses
}
