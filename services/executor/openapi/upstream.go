package openapi

import (
	"context"
	"fmt"

	"writ/events"
	"writ/events/mcpwire"
	"writ/services/config"
	"writ/services/executor/upstream"
)

// Upstream is the client of one REST API. It is safe for concurrent use.
type Upstream struct {
	description *Description
	client      *upstream.HTTPClient
	cfg         config.Upstream
}

// NewUpstream loads the description of cfg, and logs each operation that is skipped. It opens no connection.
func NewUpstream(name string, cfg config.Upstream, opts upstream.Options) (*Upstream, error) {
	description, err := Load(cfg)
	if err != nil {
		return nil, fmt.Errorf("openapi: %w", err)
	}
	client, err := upstream.NewHTTPClient(cfg, opts)
	if err != nil {
		return nil, err
	}
	if opts.Logger != nil {
		for _, err := range description.Skipped {
			opts.Logger.Warn("ignoring an operation of an OpenAPI description", "upstream", name, "error", err)
		}
	}
	return &Upstream{description, client, cfg}, nil
}

// HasChangedFiles reports whether the description's files have changed since NewUpstream read them.
func (u *Upstream) HasChangedFiles() bool { return u.description.files.hasChanged() }

// ListTools returns the description's tools. It does not contact the API.
func (u *Upstream) ListTools(context.Context) (events.ToolListing, error) {
	return events.ToolListing{Server: u.description.server, Capabilities: []byte(`{"tools":{}}`), Tools: u.description.Contracts}, nil
}

// Do sends at most one HTTP request for call, and returns its outcome.
func (u *Upstream) Do(ctx context.Context, call upstream.Request) upstream.Response {
	if call.Method != mcpwire.CallTool {
		return upstream.Response{Outcome: upstream.Refused, Detail: "an OpenAPI upstream serves only tools, not " + call.Method}
	}
	t := u.description.toolsByName[call.Name]
	if t == nil || call.Revision != t.contract.Revision {
		return upstream.Response{Outcome: upstream.NotSent, Detail: "the executor's description does not have the operation with its pinned contract"}
	}
	request, err := u.description.buildRequest(t, call.Args)
	if err == nil {
		err = t.addCallHeaders(request.Header, &call)
	}
	if err != nil {
		return upstream.Response{
			Outcome: upstream.Refused, HasInvalidArguments: true, Detail: "the arguments cannot be sent as an HTTP request of this operation",
			Error: mcpwire.EncodeError(mcpwire.CodeInvalidParams, err.Error(), nil),
		}
	}
	if accept, isConfigured := u.cfg.FindHeader("Accept"); isConfigured {
		request.Header.Set("Accept", accept)
	}
	response, failure := u.client.Send(ctx, &call, request)
	if response == nil {
		return failure
	}
	return convertResponse(response, &call)
}

// Close closes the idle connections to the API.
func (u *Upstream) Close() { u.client.Close() }
