// Package decide is writ's decision core: a function from state, command and time to events. It reads no clock and performs no
// I/O, so the policy service, the simulator and an auditor's replay all run the same code.
package decide

import (
	"encoding/json/v2"
	"errors"
	"fmt"

	"writ/events"
	"writ/projections"
	"writ/services/config"
	"writ/services/decide/catalog"
	"writ/services/decide/expr"
)

// Decider decides commands against the state of one partition. It is not safe for concurrent use.
type Decider struct {
	State *projections.State
	// Vault decrypts payloads and computes keyed hashes. The Decider never seals a payload.
	Vault events.Vault
	// ReadRecord returns an earlier record of the same log.
	ReadRecord func(events.Ref) (*events.Record, error)
	// PolicyOverride, if set, replaces the recorded policy.
	PolicyOverride []byte

	source  *events.CatalogSource
	catalog *catalog.Catalog
}

// Decision is the result of deciding one command.
type Decision struct {
	// Events must be recorded and applied. The list is empty if the command changes nothing.
	Events []events.Event
	// Tenant is the value of Record.Tenant.
	Tenant string
	// RulesVersion is the value of Record.Rules.
	RulesVersion int
	// Response is sent to the sender once the record is durable. After applying Events, the caller of Decide must set Response.Op
	// to the operation with ID OpID.
	Response events.Response
	OpID     string
	// Refused is true if Events only records a refusal, or would do so if the call were not a dry run.
	Refused bool
	// AffectsAllOperations is true if any live operation may now need an Advance command.
	AffectsAllOperations bool
	// RevokedGrantID identifies a grant that this decision revoked. The operations under that grant may need an Advance command.
	RevokedGrantID string
	// PayloadErased is true if the decision tried to read an erased payload.
	PayloadErased bool
	// EvaluationErr is the error from evaluating a rule or an object check. It may quote a payload, so it is not recorded.
	EvaluationErr error

	// hidesTarget excludes the command's Action.Target from the record.
	hidesTarget bool
	// unseenOpIDs is the value of Run.UnseenOpIDs in the record.
	unseenOpIDs []string
}

// BuildRecord returns the log record for d, which was decided for the command c at now.
func (d *Decision) BuildRecord(c *events.Command, now events.Time) *events.Record {
	return &events.Record{Tenant: d.Tenant, Time: now, Command: d.buildRecordedCommand(c), Events: d.Events, Rules: d.RulesVersion}
}

// Catalog returns the compiled tools and rules of the current state.
func (de *Decider) Catalog() *catalog.Catalog {
	if source := de.State.CatalogSource(); source != de.source {
		de.source = source
		if de.PolicyOverride != nil {
			proposed := *source
			proposed.QuotaBindings = nil
			proposed.Policy, source = applyRecordedServers(de.PolicyOverride, source.Policy), &proposed
		}
		de.catalog = catalog.Compile(source)
	}
	return de.catalog
}

// applyRecordedServers returns proposed with each upstream's Address and Target taken from recorded. The proposed policy may come
// from another directory or machine, where the same servers hash differently.
func applyRecordedServers(proposed, recorded []byte) []byte {
	policy, errProposed := config.ParsePolicy(proposed)
	recordedPolicy, errRecorded := config.ParsePolicy(recorded)
	if errProposed != nil || errRecorded != nil {
		return proposed // catalog.Compile reports the error.
	}
	for name, upstreamPolicy := range policy.UpstreamPolicies {
		upstreamPolicy.Address, upstreamPolicy.Target = recordedPolicy.UpstreamPolicies[name].Address, recordedPolicy.UpstreamPolicies[name].Target
		policy.UpstreamPolicies[name] = upstreamPolicy
	}
	encoded, _ := json.Marshal(policy) // Cannot fail: policy was just parsed from JSON.
	return encoded
}

// Decide returns the decision for c. It does not modify the state, and equal state, command and time produce equal events. An
// error means that a read failed: there is no decision, and the command may be retried.
func (de *Decider) Decide(c *events.Command, now events.Time) (*Decision, error) {
	d := &decisionBuilder{Decider: de, cmd: c, now: now, tools: de.Catalog()}
	if c.Principal != nil {
		d.Tenant = c.Principal.Tenant
	}
	switch {
	case c.Report != nil:
		d.applyReport(c.Report)
	case c.Advance != nil:
		d.advanceOp(c.Advance)
	case c.DeliveredOpID != "":
		d.confirmDelivery(c.DeliveredOpID)
	case c.System != nil:
		d.applySystemCommand(c.System)
	case c.Query != nil:
		d.runQuery(c.Query)
	case c.Principal == nil:
		d.Response.Refusal = newRefusal(events.IdentityRequired, "the command has no principal")
	case c.ID == "":
		d.Response.Refusal = newRefusal(events.IdentityRequired, "the command has no ID")
	case c.Call != nil:
		d.admitCall()
	case c.Fetch != nil:
		d.fetchOp(c.Fetch)
	case c.Action != nil:
		d.decideAction(c.Action)
	default:
		d.Response.Refusal = newRefusal(events.InvalidRequest, "this version of writ does not support the command: expected a call, fetch, action, query, report, advance, delivery confirmation or system command")
	}
	d.withholdArchivedResult()
	if c.Call != nil && c.Call.DryRun {
		d.convertToDryRun()
	}
	if err := errors.Join(d.readErr, de.State.Err()); err != nil {
		return nil, err
	}
	d.RulesVersion = d.computeRulesVersion()
	return &d.Decision, nil
}

// decisionBuilder accumulates the Decision for one command.
type decisionBuilder struct {
	Decision
	*Decider
	cmd   *events.Command
	now   events.Time
	tools *catalog.Catalog
	// readErr is the error of a failed read. If it is set, Decide discards the decision.
	readErr error
}

func (d *decisionBuilder) emitEvent(e events.Event) {
	if d.Events == nil && d.cmd.Call != nil {
		d.Events = make([]events.Event, 0, 2) // CallAccepted is usually followed by one more event.
	}
	d.Events = append(d.Events, e)
}

func newRefusal(code events.Reason, detail string) *events.Refusal {
	return &events.Refusal{Code: code, Detail: detail}
}

// refuseOverloaded refuses the command without a record, because the capacity to record is what is exhausted.
func (d *decisionBuilder) refuseOverloaded(detail string) {
	d.Events, d.OpID = nil, ""
	d.Response.Refusal = &events.Refusal{Code: events.Overloaded, Detail: detail, RetryAfter: retryAfterMillis}
}

// readRecord returns the record at ref. On failure it sets d.readErr and returns an empty record, so callers need no error
// handling.
func (d *decisionBuilder) readRecord(ref events.Ref) *events.Record {
	r, err := d.ReadRecord(ref)
	if err != nil {
		d.readErr = fmt.Errorf("read record %s: %w", ref, err)
		return &events.Record{Command: events.Command{Principal: &events.Principal{}, Call: &events.Call{}, Report: &events.Report{}}}
	}
	return r
}

// openPayload decrypts payload. On failure it sets d.PayloadErased or d.readErr, and returns nil.
func (d *decisionBuilder) openPayload(payload events.Sealed) []byte {
	plaintext, err := d.Vault.Open(payload)
	if errors.Is(err, events.ErrErased) {
		d.PayloadErased = true
	} else if err != nil {
		d.readErr = fmt.Errorf("decrypt payload: %w", err)
	}
	return plaintext
}

func (d *decisionBuilder) newPayloadDoc(payload events.Sealed) *expr.Doc {
	return expr.NewLazyDoc(func() []byte { return d.openPayload(payload) })
}

// RulesVersion is the version of the decision rules that this build implements. A release that changes a decision increments it
// together with the log format, so that the format upgrade excludes every older leader.
const RulesVersion = events.Rules2

// computeRulesVersion returns the value of Record.Rules for this decision. It is zero until the partition upgrades to format 2,
// because until then an older node may lead again, and the version must never decrease.
func (d *decisionBuilder) computeRulesVersion() int {
	format := d.tools.Format
	if len(d.Events) > 0 {
		switch d.Events[0].Kind {
		case events.FormatUpgraded:
			format = d.cmd.System.Format
		case events.SharedConfigCopied:
			format = max(format, d.cmd.System.SharedConfig.CatalogSource.Format)
		}
	}
	if format < events.Format2 {
		return 0
	}
	return RulesVersion
}
