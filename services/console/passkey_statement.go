package console

import (
	"cmp"
	"errors"
	"fmt"
	"net/url"
	"strings"
	"time"

	"writ/events"
	"writ/events/api"
	"writ/events/passkey"
	"writ/services/decide"
	"writ/services/ingress"
)

// getPasskeyOrigin returns the origin of the pages that use passkeys. WebAuthn rejects an IP address, so a loopback address becomes
// localhost.
func (c *Console) getPasskeyOrigin() string {
	base, err := url.Parse(c.Identity.URL())
	if err != nil {
		return ""
	}
	host, port := strings.ToLower(base.Hostname()), base.Port()
	if api.IsLoopback(host) {
		host = "localhost"
	}
	if port != "" && port != map[string]string{"http": "80", "https": "443"}[base.Scheme] {
		host += ":" + port
	}
	return base.Scheme + "://" + host
}

// addPasskeyAdvice returns err, with the page on which to sign if err refuses a decision that lacks a signature. opID is empty for a
// decision on no operation.
func (c *Console) addPasskeyAdvice(err error, opID string) error {
	refusal, isRefusal := errors.AsType[*events.Refusal](err)
	if !isRefusal || refusal.Detail != decide.PasskeyRequiredDetail {
		return err
	}
	origin, path := c.getPasskeyOrigin(), passkeysPath
	if opID != "" {
		path = "/operations/" + url.PathEscape(opID)
	}
	return newRefusal(refusal.Code, fmt.Sprintf("%s: open %s%s. To sign in, run writ console; to enrol a passkey, open %s%s", refusal.Detail, origin, path, origin, passkeysPath))
}

// buildCallAssertion returns the assertion for signature, which may be nil, on the operation in the path. editedArgs is nil unless
// the decision is an edit. saltOpID is the operation to which the assertion's record belongs.
func (c *Console) buildCallAssertion(req *request, signature *api.PasskeySignature, editedArgs []byte, saltOpID string) (*events.Assertion, error) {
	assertion, err := c.Ingress.BuildAssertion(req.Context(), req.principal, signature, c.getPasskeyOrigin())
	if assertion == nil {
		return nil, err
	}
	shown, err := c.Ingress.ReadShownCall(req.Context(), req.principal, req.PathValue("id"), editedArgs)
	if err != nil {
		return nil, err
	}
	return assertion, c.Ingress.BindAssertion(assertion, shown, signature.Salt, saltOpID)
}

// sendSignedAction is sendAction with signature, which may be nil.
func (c *Console) sendSignedAction(req *request, action events.Action, signature *api.PasskeySignature, note, message string) (op *ingress.OperationView, err error) {
	if action.Assertion, err = c.buildCallAssertion(req, signature, nil, req.PathValue("id")); err != nil {
		return nil, err
	}
	op, err = c.sendAction(req, action, note, message)
	return op, c.addPasskeyAdvice(err, req.PathValue("id"))
}

// submitEdit approves the operation in the path with the arguments and the signature, if any, of input.
func (c *Console) submitEdit(req *request, input *api.ApproveRequest) (op *ingress.OperationView, err error) {
	edit := ingress.Edit{ID: events.NewID(), Args: input.Args, Message: input.Message}
	if edit.Assertion, err = c.buildCallAssertion(req, input.Passkey, input.Args, edit.ID); err != nil {
		return nil, err
	}
	op, err = c.Ingress.ApproveWithEdits(req.Context(), req.principal, req.PathValue("id"), edit)
	return op, c.addPasskeyAdvice(err, req.PathValue("id"))
}

// getStatement returns the statement of the request in input. It builds the command that the request would send, so that the fields
// come from the function with which the leader verifies them.
func (c *Console) getStatement(req *request, input *api.StatementRequest) (*api.Statement, error) {
	memberCount := 0
	for _, isSet := range []bool{input.Approve != nil, input.Resolve != nil, input.StandingApproval != nil, input.Confirm != nil} {
		if isSet {
			memberCount++
		}
	}
	if memberCount != 1 {
		return nil, newRefusal(events.InvalidRequest, fmt.Sprintf("the request has %d of the members approve, resolve, standing and confirm, expected 1", memberCount))
	}
	tools, err := c.Ingress.Policy.LoadCatalog(req.Context())
	if err != nil {
		return nil, err
	}
	action := &events.Action{Target: input.ID, Assertion: new(events.Assertion)}
	cmd, tenant := &events.Command{Principal: req.principal, Action: action}, req.principal.Tenant
	statement, plaintextsByName := &api.Statement{Required: tools.Policy.Approvals.RequiresPasskey}, map[string][]byte{}
	approve, standingRequest := cmp.Or(input.Approve, new(api.ApproveRequest)), input.StandingApproval
	if input.Approve != nil || input.Resolve != nil {
		shown, err := c.Ingress.ReadShownCall(req.Context(), req.principal, input.ID, approve.Args)
		if err != nil {
			return nil, err
		}
		isAlarm := input.Resolve != nil && !shown.Op.IsUnsettled()
		tenant, statement.Required = shown.Op.Tenant, !isAlarm && decide.RequiresPasskey(tools.Policy, shown.Op, req.principal)
		action.Assertion.Tool, action.Assertion.Caller = shown.Op.Tool, shown.Op.Subject
		plaintextsByName[passkey.FieldArguments], plaintextsByName[passkey.FieldFacts] = shown.Args, shown.Facts
	}
	if approve.StandingApproval != nil {
		if standingRequest, err = c.deriveStandingRequest(req, input.ID, approve); err != nil {
			return nil, err
		}
	}
	switch {
	case standingRequest != nil:
		action.Verb = events.CreateStandingApproval
		if action.StandingApproval, err = c.previewSignedScope(req, standingRequest); err != nil {
			return nil, err
		}
		tenant = action.StandingApproval.Tenant
	case input.Confirm != nil:
		action.Verb, action.Passkey, statement.Required = events.ConfirmPasskey, resolvePasskeyOwner(req, input.Confirm), true
		tenant = action.Passkey.Tenant
	case input.Resolve != nil:
		action.Verb, action.ResolvedState = events.Resolve, input.Resolve.State
	case approve.Args != nil:
		cmd.Action, cmd.Call = nil, &events.Call{Options: &events.CallOptions{EditsOpID: input.ID, EditAssertion: action.Assertion}}
	default:
		action.Verb = events.Approve
	}
	for _, field := range passkey.BuildStatement(tenant, cmd) {
		plaintext, isSalted := plaintextsByName[field.Name]
		if isSalted {
			field.Value = passkey.FormatPayload(plaintext)
		}
		statement.Fields = append(statement.Fields, api.StatementField{Name: field.Name, Value: field.Value, Salted: isSalted})
	}
	return statement, nil
}

// previewSignedScope returns the standing approval that input requests, as the leader will verify it.
func (c *Console) previewSignedScope(req *request, input *api.StandingApprovalRequest) (*events.StandingApproval, error) {
	s, err := buildStandingApproval(req, input)
	if err != nil {
		return nil, err
	}
	if _, err = c.applyWaitingScope(req, &s, input); err != nil {
		return nil, err
	}
	s.Expires = events.FromTime(s.Expires.Time().Truncate(time.Second))
	s.Objects, err = c.Ingress.HashObjects(s.Tenant, input.Objects)
	return &s, err
}
