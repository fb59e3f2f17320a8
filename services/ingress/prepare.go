package ingress

import (
	"bytes"
	"encoding/json/v2"
	"errors"
	"math"
	"slices"
	"unicode/utf8"

	"writ/bus/tracing"
	"writ/bus/vault"
	"writ/events"
	"writ/events/api"
	"writ/events/canon"
	"writ/events/mcpwire"
	"writ/services/decide"
	"writ/services/decide/catalog"
	"writ/services/decide/expr"
	"writ/services/decide/plan"
	"writ/services/policyclient"
)

const (
	// MaxNameBytes limits a tool name, an idempotency key and any other identifier that a caller supplies.
	MaxNameBytes = plan.MaxToolNameBytes
	// MaxMetaBytes limits the _meta and trace context that a caller passes to the tool.
	MaxMetaBytes = 16 << 10
)

// Request is a caller's intent, with the fields that only writ's own services may set.
type Request struct {
	api.Intent
	// ID is the operation's ID. Submit generates one if it is empty.
	ID       string
	Protocol events.Protocol
	// IsInteractive is true if the client is a known agent host.
	IsInteractive bool
	// HasSpan is true if the protocol's server has started the request's span.
	HasSpan bool
	// Upstream is set if Tool is an MCP method, such as resources/read. Args are then the method's params.
	Upstream string
	// Meta is passed to the tool in _meta.
	Meta mcpwire.Object
	// Options holds the call options that do not come from the intent. It may be nil.
	Options *events.CallOptions
	// InheritedRun is the run of the call that this one replaces, or of the plan whose step it is. It may be nil.
	InheritedRun *events.Run
	// EditMessage is the message of the approver whose edit this call is.
	EditMessage string
	// ArgsError, if not empty, is why a plan step's arguments could not be computed. The call is then recorded as invalid.
	ArgsError string
}

// resolveTenant returns the tenant that r runs in when principal submits it.
func (r *Request) resolveTenant(principal *events.Principal) string {
	if r.Options != nil && r.Options.OriginalCaller != nil {
		return r.Options.OriginalCaller.Tenant
	}
	return principal.Tenant
}

// preparedCall is a call command, with the data that is needed for its response and is never sent.
type preparedCall struct {
	// Command is a separate allocation, because a leader in this process retains it and must not retain args.
	*events.Command
	args []byte
	tool *catalog.Tool
	// validationDetail explains Call.ValidationError. It may quote arguments, so it is not recorded.
	validationDetail string
	// runName is the plaintext of Call.Run.Name.
	runName string
}

func (c *preparedCall) setValidationError(reason events.Reason, detail string) {
	c.Call.ValidationError, c.validationDetail = reason, detail
}

// prepareCall parses, validates, hashes and seals r. Invalid arguments are not an error: they are marked in the command, and the leader refuses it.
func (s *Service) prepareCall(tools *policyclient.Catalog, principal *events.Principal, r *Request) (*preparedCall, error) {
	if err := checkIdentifiers(r); err != nil {
		return nil, err
	}
	prepared := &preparedCall{args: r.Args, Command: &events.Command{ID: r.ID, Principal: principal, Call: &events.Call{
		Tool: r.Tool, Upstream: r.Upstream, CatalogVersion: tools.Version, Key: r.Key,
		Protocol: r.Protocol, Interactive: r.IsInteractive, CorrelationID: r.Correlation,
	}}}
	if err := s.setCallOptions(prepared, r); err != nil {
		return nil, err
	}
	if err := s.setRun(tools, prepared, r); err != nil {
		return nil, err
	}
	if err := s.setComments(tools, prepared, r); err != nil {
		return nil, err
	}
	call, caller := prepared.Call, prepared.ResolveCaller()
	if call.GetOptions().PlanID != "" {
		call.KeyHash = s.hashStepKey(caller, r.Key)
	} else if r.Key != "" {
		call.KeyHash = s.HashKey(caller.Tenant, caller.Subject, r.Key)
	}
	if r.Plan != nil {
		return prepared, s.preparePlan(tools, prepared, r)
	}
	if len(prepared.args) == 0 {
		prepared.args = []byte("{}")
	}
	canonical, err := canon.Canonicalize(prepared.args)
	if err != nil {
		prepared.setValidationError(events.InvalidArguments, err.Error())
		return prepared, nil // Arguments that cannot be parsed are not stored.
	}
	if prepared.tool = decide.FindVisibleTool(tools.Catalog, caller, r.Tool, r.Upstream); prepared.tool != nil {
		decide.SetFingerprints(call, s.Vault, caller, prepared.tool, canonical)
		parsed := expr.NewDoc(prepared.args)
		if len(prepared.args) <= vault.MaxInlinePayload { // The leader retains recent commands, so only small arguments are attached.
			parsed = expr.NewDoc(bytes.Clone(prepared.args))
			call.ParsedArgs = parsed
		}
		prepared.setValidationError(decide.ValidateArguments(prepared.tool, parsed))
		if prepared.tool.FindRestoreReader(prepared.args) != nil {
			call.Options = new(*call.GetOptions())
			call.Options.RestoresRedacted = true
		}
	}
	if r.ArgsError != "" {
		prepared.setValidationError(events.InvalidArguments, r.ArgsError)
	}
	call.Args, err = s.Vault.Seal(caller.Tenant, caller.Subject, prepared.ID, prepared.args)
	return prepared, err
}

// preparePlan makes prepared the call that starts r.Plan. A plan that cannot run as written gets a validation error.
func (s *Service) preparePlan(tools *policyclient.Catalog, prepared *preparedCall, r *Request) (err error) {
	if field := findCallField(&r.Intent); field != "" {
		return newInvalidRequest("an intent with a plan cannot have its own %s", field)
	}
	call, caller := prepared.Call, prepared.ResolveCaller()
	call.Tool, call.Options = events.PlanTool, new(*call.GetOptions())
	var canonical []byte
	if prepared.args, err = json.Marshal(r.Plan, json.Deterministic(true)); err == nil {
		canonical, err = canon.Canonicalize(prepared.args)
	}
	if err != nil {
		call.Options.Plan = &events.Plan{RequiresApproval: r.Plan.Approve}
		prepared.setValidationError(events.InvalidArguments, err.Error())
		return nil // A plan that cannot be parsed is not stored.
	}
	call.Options.Plan, err = plan.BuildSpec(r.Plan, tools.Catalog, s.Vault, caller)
	if refusal, ok := errors.AsType[*events.Refusal](err); ok {
		prepared.setValidationError(refusal.Code, refusal.Detail)
	} else if err != nil {
		prepared.setValidationError(events.InvalidArguments, err.Error())
	}
	call.Fingerprint = s.Vault.Hash(caller.Tenant, "plan", caller.Subject, string(canonical))
	call.Args, err = s.Vault.Seal(caller.Tenant, caller.Subject, prepared.ID, prepared.args)
	return err
}

// findCallField returns the JSON name of a field of intent that is set and applies only to a single call, or "".
func findCallField(intent *api.Intent) string {
	switch {
	case intent.Tool != "":
		return "tool"
	case len(intent.Args) > 0:
		return "args"
	case intent.Expect != nil:
		return "expect"
	case intent.Lease != "":
		return "lease"
	case intent.Fence != 0:
		return "fence"
	case intent.Approval != "":
		return "approval"
	}
	return ""
}

// HashKey returns the hash under which the log stores a subject's idempotency key.
func (s *Service) HashKey(tenant, subject, key string) events.Hash {
	return s.Vault.Hash(tenant, "key", subject, key)
}

// hashStepKey uses another label than HashKey, so that no caller's key can collide with that of a plan step.
func (s *Service) hashStepKey(caller *events.Principal, key string) events.Hash {
	return s.Vault.Hash(caller.Tenant, "step", caller.Subject, key)
}

func checkIdentifiers(r *Request) error {
	if r.Tool == "" && r.Plan == nil {
		return &events.Refusal{Code: events.RequestIncomplete, Detail: "the intent names no tool"}
	}
	for _, field := range [...]struct{ name, value string }{
		{"tool", r.Tool}, {"key", r.Key}, {"approval", r.Approval}, {"correlation", r.Correlation}, {"run", r.Run}, {"turn", r.Turn},
	} {
		if err := checkNameLength(field.name, field.value); err != nil {
			return err
		}
		if !utf8.ValidString(field.value) {
			return newInvalidRequest("%s is not valid UTF-8", field.name)
		}
	}
	return nil
}

// checkNameLength refuses a value of more than MaxNameBytes. field is its name in the refusal.
func checkNameLength(field, value string) error {
	if len(value) > MaxNameBytes {
		return newInvalidRequest("%s has %d bytes, and may have at most %d bytes", field, len(value), MaxNameBytes)
	}
	return nil
}

// setCallOptions sets the trace context and the options of prepared from r, and seals r's _meta. Options stays nil if r has none.
func (s *Service) setCallOptions(prepared *preparedCall, r *Request) (err error) {
	meta := slices.Clone(r.Meta)
	if prepared.Call.Traceparent = (tracing.Context{Traceparent: r.Traceparent}).Normalize().Traceparent; prepared.Call.Traceparent != "" && r.Tracestate != "" {
		meta = meta.With("tracestate", mcpwire.Quote(r.Tracestate))
	}
	if r.Baggage != "" {
		meta = meta.With("baggage", mcpwire.Quote(r.Baggage))
	}
	if r.Options == nil && len(meta) == 0 && r.Expect == nil && r.Lease == "" && r.Fence == 0 && r.Approval == "" {
		return nil
	}
	opts := new(events.CallOptions)
	if r.Options != nil {
		*opts = *r.Options
	}
	prepared.Call.Options = opts
	opts.ExpectedVersion, opts.Fence, opts.ApprovalID = r.Expect, r.Fence, r.Approval
	if r.Lease != "" {
		lease, err := events.ParseDuration(r.Lease)
		if err != nil || lease <= 0 {
			return newInvalidRequest("lease must be a positive duration with a unit, such as 30s, but is %.80q; it may be at most %s", r.Lease, decide.MaxLeaseDuration)
		}
		if lease > decide.MaxLeaseDuration {
			return newInvalidRequest("lease is %s, and must be at most %s", lease, decide.MaxLeaseDuration)
		}
		opts.LeaseSeconds = int(math.Ceil(lease.Seconds()))
	}
	if len(meta) == 0 {
		return nil
	}
	encoded := meta.Encode()
	if metaBytes := len(encoded) + len(opts.Capabilities); metaBytes > MaxMetaBytes {
		return newInvalidRequest("_meta and trace context total %d bytes, and the limit is %d KiB", metaBytes, MaxMetaBytes>>10)
	}
	opts.Meta, err = s.SealText(prepared.ResolveCaller(), prepared.ID, encoded)
	return err
}
