package console

import (
	"net/http"
	"reflect"
	"sync"

	"writ/events"
	"writ/events/api"
)

func (c *Console) registerAPI() {
	submit := registerJSON(c, "POST /v1/intents", "submit", "Submit a call or a plan. Responds when the operation has ended or itself awaits approval, which a plan with a waiting step does not. With ?wait=0s, responds when it is recorded; with ?wait=D, when it has ended or after D.", c.submitIntent)
	submit.QueryType, submit.Headers = reflect.TypeFor[waitQuery](), []string{"traceparent", "tracestate"}
	registerJSON(c, "GET /v1/operations", "findOperation", "Find an operation by its idempotency key.", c.getOperation)
	registerJSON(c, "GET /v1/operations/{id}", "getOperation", "Get an operation. An agent gets its outcome; a user also gets its arguments and the facts on which it was decided.", c.getOperation)
	registerStream(c, "GET /v1/operations/{id}/follow", "follow", "Stream the changes of an operation of your own subject, one per line, until it ends or for 20 s.", "application/x-ndjson", c.followOperation).OutputType = reflect.TypeFor[api.Operation]()
	registerJSON(c, "POST /v1/operations/{id}/approve", "approve", "Approve a call unchanged, with edited arguments, or together with a standing approval.", c.approveOperation)
	registerJSON(c, "POST /v1/operations/{id}/deny", "deny", "Deny a call that has not started. The agent reads message; note is only for the audit.", c.denyOperation)
	registerJSON(c, "POST /v1/operations/{id}/withdraw", "withdraw", "Withdraw your approval of a call that has not started.", c.newActionHandler(events.Withdraw))
	registerJSON(c, "POST /v1/operations/{id}/resolve", "resolve", "Settle an unknown outcome, or acknowledge an alarm.", c.resolveOperation)
	registerJSON(c, "POST /v1/operations/{id}/cancel", "cancel", "Cancel a call or a plan, or close the handle that a call created. An effect that has started is not interrupted.", c.newActionHandler(events.Cancel))
	registerJSON(c, "POST /v1/operations/{id}/release", "release", "Release the lease that an operation acquired.", c.newActionHandler(events.Release))
	registerJSON(c, "POST /v1/operations/{id}/original", "readOriginal", "Get an effect's unfiltered result. Requires the operator token or the subject's user token, outside any agent host. The access is recorded.", c.readOriginal)
	registerJSON(c, "POST /v1/operations/{id}/repeat", "repeat", "Run an ended operation again, as a deliberate repeat.", c.newDeriveHandler(c.Ingress.BuildRepeatRequest)).QueryType = submit.QueryType
	registerJSON(c, "POST /v1/operations/{id}/compensate", "compensate", "Undo an effect, as its tool declares.", c.newDeriveHandler(c.Ingress.BuildCompensationRequest)).QueryType = submit.QueryType

	stream := registerStream(c, "GET "+api.EventsPath, "streamEvents", "Stream the state changes of your operations, from now or after a cursor.", eventStreamMediaType, c.streamEvents)
	stream.OutputType, stream.Headers = reflect.TypeFor[api.OperationEvent](), []string{lastEventIDHeader}

	registerJSON(c, "GET /v1/approvals", "listApprovals", "List the calls that await approval. With seen, wait until the page changes.", c.newListHandler(events.TopicApprovals))
	registerJSON(c, "GET /v1/inbox", "listInbox", "List the operations that need a user's action: approvals, unknown outcomes and alarms.", c.newListHandler(events.TopicInbox))
	registerJSON(c, "GET /v1/unsettled", "listUnsettled", "List the unknown outcomes and alarms.", c.newListHandler(events.TopicUnsettled))
	registerJSON(c, "GET /v1/standings", "listStandings", "List the active standing approvals.", c.listStandingApprovals)
	registerJSON(c, "POST /v1/standings", "makeStanding", "Create a standing approval, which approves matching calls in advance, within its limits.", c.handleCreateStandingApproval)
	registerJSON(c, "POST /v1/standings/{id}/revoke", "revokeStanding", "Revoke a standing approval.", c.revokeStandingApproval)

	registerJSON(c, "GET /v1/grants", "listGrants", "List grants. To create one, exchange a token at /oauth/token.", c.listGrants)
	registerJSON(c, "POST /v1/grants/{id}/revoke", "revokeGrant", "Revoke a grant and all grants delegated from it. The id self refers to the request's own grant.", c.revokeGrant)
	registerJSON(c, "POST /v1/subjects/revoke", "revokeSubject", "Revoke every token issued to a subject until now, with its grants, sessions, votes, standing approvals and logins. With disable, also refuse its future tokens.", c.revokeSubject)
	registerJSON(c, "POST /v1/subjects/enable", "enableSubject", "Accept new tokens of a disabled subject again.", c.enableSubject)

	registerJSON(c, "GET /v1/tools", "listTools", "List the tools that you can use. The operator gets all tools, and their differences from the pinned contracts.", c.listTools)
	registerJSON(c, "POST /v1/tools/pin", "pinTool", "Accept a tool's new contract, or its removal.", c.pinTool)
	registerJSON(c, "GET /v1/status", "getStatus", "Show workers, pauses and counts of open operations.", c.getStatus)
	registerJSON(c, "POST /v1/pause", "pause", "Stop the calls that match.", c.pauseCalls)
	registerJSON(c, "POST /v1/resume", "resume", "End a pause.", c.resumeCalls)
	registerJSON(c, "POST /v1/reload", "reload", "Reload the configuration. If the file is invalid, the previous configuration stays active.", c.reloadConfig)
	registerJSON(c, "GET /v1/me", "getPrincipal", "Get the authenticated principal.", c.getPrincipal)
	registerJSON(c, "POST /v1/links", "makeLink", "Create a one-time link that signs you in to the console.", c.createSignInLink)

	getDocument := sync.OnceValues(c.buildOpenAPIDocument)
	registerPublic(c, "GET /v1/openapi.json", func(*request, *emptyBody) (*openAPIDocument, error) { return getDocument() })
	registerPublic(c, "POST /session/link", c.redeemSignInLink)
	registerPublic(c, "POST /session/begin", c.beginSignIn)
	registerPublic(c, "POST /session/finish", c.finishSignIn)
	registerPublic(c, "POST /session/end", c.signOut)
	for _, method := range []string{http.MethodGet, http.MethodPost} {
		c.mux.HandleFunc(method+" /v1/", func(w http.ResponseWriter, r *http.Request) {
			c.writeError(w, r, newRefusal(events.NotFound, "no such endpoint for "+method+": see /v1/openapi.json"))
		})
	}
}

// getPrincipal returns the principal of req, unless its token was revoked.
func (c *Console) getPrincipal(req *request, _ *emptyBody) (*events.Principal, error) {
	return req.principal, c.CheckCredential(req.Context(), req.principal)
}

func (c *Console) getStatus(req *request, _ *emptyBody) (*events.Status, error) {
	response, err := c.Ingress.Policy.Query(req.Context(), req.principal, events.Query{Topic: events.TopicStatus})
	if err != nil {
		return nil, err
	}
	return response.QueryResult.Status, nil
}

func (c *Console) reloadConfig(req *request, input *api.ReloadRequest) (*emptyBody, error) {
	// The status query succeeds only for an operator whose credential is still valid.
	if _, err := c.getStatus(req, nil); err != nil {
		return nil, err
	}
	if err := c.Reload(req.Context(), req.principal.Subject, input.Rollback); err != nil {
		return nil, newRefusal(events.InvalidRequest, "the previous configuration stays active:\n"+err.Error())
	}
	return &emptyBody{}, nil
}
