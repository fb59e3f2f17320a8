package owner

import (
	"context"
	"encoding/json/v2"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/go-jose/go-jose/v4"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"writ/events/credential"
)

// verifyCredential returns the payload of the request's credential, if writ issued it for this server and for this method, tool
// and arguments.
func (m *middleware) verifyCredential(ctx context.Context, method string, req mcp.Request) (*credential.Payload, error) {
	compact := strings.TrimPrefix(extractCredential(req), "Bearer ")
	if compact == "" {
		return nil, errors.New("the call has no credential from writ; set owner_kit: true on this upstream")
	}
	token, err := jose.ParseSignedCompact(compact, []jose.SignatureAlgorithm{jose.EdDSA})
	if err != nil { // The parse error could quote part of another service's secret.
		return nil, errors.New("the call's credential is not from writ: expected a JWT signed with EdDSA; set owner_kit: true on this upstream")
	}
	payload, err := m.keys.Verify(ctx, token)
	if err != nil {
		return nil, fmt.Errorf("verify the credential's signature: %w", err)
	}
	var p credential.Payload
	switch err := json.Unmarshal(payload, &p); {
	case err != nil:
		return nil, fmt.Errorf("decode the credential's payload: %w", err)
	case p.Audience != m.audience:
		return nil, fmt.Errorf("the credential's audience is %q, and this server is configured with Options.Audience %q", p.Audience, m.audience)
	case time.Now().Unix() >= p.Expires:
		return nil, fmt.Errorf("the credential expired at %s; check the clocks of writ and this server", time.Unix(p.Expires, 0).UTC().Format(time.RFC3339))
	case p.Operation == "":
		return nil, fmt.Errorf("the credential for %q has no operation ID", p.Tool)
	}
	p.Actor, p.Delegators = p.Act.Flatten()
	if method != "tools/call" {
		if p.Tool != method {
			return nil, fmt.Errorf("the credential is for another method: it authorizes %q, and the request is %q", p.Tool, method)
		}
		return &p, nil
	}
	call, ok := req.GetParams().(*mcp.CallToolParamsRaw)
	if !ok || call == nil {
		return nil, fmt.Errorf("the tools/call request of operation %s has no parameters, expected a call of tool %q", p.Operation, p.Tool)
	}
	if call.Name != p.Tool {
		return nil, fmt.Errorf("the credential is for another tool: it authorizes %q, and the request calls %.80q", p.Tool, call.Name)
	}
	hash, err := credential.HashArguments(call.Arguments)
	if err != nil { // The error could quote the arguments.
		return nil, fmt.Errorf("the received arguments of operation %s cannot be hashed: expected JSON that has a canonical form", p.Operation)
	}
	if hash != p.ArgumentsHash { // The error omits both hashes, because a hash can reveal low-entropy arguments.
		return nil, fmt.Errorf("the credential is for other arguments: the hash of the received arguments does not match the hash signed for operation %s", p.Operation)
	}
	p.Arguments = []byte(call.Arguments)
	return &p, nil
}

// extractCredential returns the credential in the request's _meta and removes it, so that a handler cannot echo it. If _meta has
// none, it returns the Authorization header.
func extractCredential(req mcp.Request) string {
	if params := req.GetParams(); params != nil {
		meta := params.GetMeta()
		if value, ok := meta[credential.MetaKey].(string); ok {
			delete(meta, credential.MetaKey)
			return value
		}
	}
	if extra := req.GetExtra(); extra != nil {
		return extra.Header.Get("Authorization")
	}
	return ""
}
