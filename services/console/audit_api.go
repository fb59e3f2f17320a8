package console

import (
	"net/http"

	"writ/events"
	"writ/events/auditapi"
)

// registerAuditAPI registers routes that only forward requests, because the audit service decides what each principal may read.
func (c *Console) registerAuditAPI() {
	registerJSON(c, "GET /v1/audit/records", "searchAudit", "Search audit records, one page at a time. With wait, the response is delayed until a record matches.",
		func(req *request, input *auditapi.Query) (*auditapi.Page, error) {
			return c.Audit.Search(req.Context(), req.principal, *input)
		})
	registerJSON(c, "GET /v1/audit/operations/{id}", "explainOperation", "Get an operation's history, from the owner's grant to the outcome.",
		newAuditHandler[auditapi.OperationHistory](c, func(req *request, input *disclosureQuery) auditapi.Request {
			return auditapi.Request{Topic: auditapi.TopicExplain, Op: req.PathValue("id"), Disclose: input.Disclose}
		}))
	registerJSON(c, "GET /v1/audit/stats", "getAuditStats", "Get call counts, outcomes and latency for each interval of step seconds, and by upstream and tool. Default: the last hour.",
		newAuditHandler[auditapi.Stats](c, func(_ *request, input *statsQuery) auditapi.Request {
			return auditapi.Request{Topic: auditapi.TopicStats, Tenant: input.Tenant, Since: input.Since, StepSeconds: input.StepSeconds}
		}))
	registerJSON(c, "GET /v1/audit/keys", "listAuditKeys", "List the public keys for checkpoints and exports. The current signing key is first.",
		newAuditHandler[[]string](c, func(*request, *emptyBody) auditapi.Request { return auditapi.Request{Topic: auditapi.TopicKeys} }))
	registerJSON(c, "GET /v1/audit/checkpoints", "listCheckpoints", "Sign a checkpoint of each partition.",
		newAuditHandler[[]string](c, func(*request, *emptyBody) auditapi.Request { return auditapi.Request{Topic: auditapi.TopicCheckpoints} }))
	registerJSON(c, "POST /v1/audit/proofs", "prove", "Prove that the log contains a record, or that it extends an older checkpoint.",
		newAuditHandler[auditapi.Proof](c, func(_ *request, input *proofRequest) auditapi.Request {
			return auditapi.Request{Topic: auditapi.TopicProve, RecordID: input.Record, OlderCheckpoint: input.OlderCheckpoint}
		}))
	registerJSON(c, "POST /v1/audit/erasures", "erase", "Permanently destroy the keys of a subject's payloads.",
		newAuditHandler[auditapi.EraseResult](c, func(_ *request, input *subjectScope) auditapi.Request {
			return auditapi.Request{Topic: auditapi.TopicErase, Tenant: input.Tenant, Subject: input.Subject}
		}))
	registerStream(c, "GET /v1/audit/operations/{id}/receipt", "getReceipt", "Get an operation's receipt, a signed file that writ audit verify checks offline. It discloses the operation's payloads.", "text/plain",
		func(req *request, _ *emptyBody) error {
			return c.streamAudit(req, &auditapi.Request{Topic: auditapi.TopicReceipt, Op: req.PathValue("id")})
		})
	registerJSON(c, "GET /v1/audit/holds", "listLegalHolds", "List the active legal holds.",
		newAuditHandler[auditapi.LegalHoldList](c, func(_ *request, input *holdsQuery) auditapi.Request {
			return auditapi.Request{Topic: auditapi.TopicHolds, Tenant: input.Tenant}
		}))
	registerJSON(c, "POST /v1/audit/holds", "placeLegalHold", "Keep a subject's or a tenant's payloads from retention and erasure.", newLegalHoldHandler(c, auditapi.TopicPlaceHold))
	registerJSON(c, "POST /v1/audit/holds/release", "releaseLegalHold", "Release a legal hold.", newLegalHoldHandler(c, auditapi.TopicReleaseHold))
	registerStream(c, "GET /v1/audit/export", "exportAudit", "Stream an export. Verify it to confirm that it is complete.", "application/octet-stream",
		func(req *request, input *exportQuery) error {
			return c.streamAudit(req, &auditapi.Request{
				Topic: auditapi.TopicExport, Tenant: input.Tenant, Subject: input.Subject, Disclose: input.Disclose,
			})
		})
	registerStream(c, "POST /v1/audit/replay", "replayAudit", "Replay every decision under the recorded policy or another one. The last line has the member replayed or failure.", "application/jsonl",
		func(req *request, input *replayRequest) error {
			return c.streamAudit(req, &auditapi.Request{
				Topic: auditapi.TopicReplay, Until: input.Until, RecordID: input.Record, Policy: input.Policy,
			})
		})
}

type (
	disclosureQuery struct {
		Disclose bool `json:"disclose,omitzero"`
	}
	statsQuery struct {
		Tenant      string      `json:"tenant,omitempty"`
		Since       events.Time `json:"since,omitzero"`
		StepSeconds int         `json:"step,omitzero"`
	}
	subjectScope struct {
		Tenant  string `json:"tenant,omitempty"`
		Subject string `json:"subject,omitempty"`
	}
	holdsQuery struct {
		Tenant string `json:"tenant,omitempty"`
	}
	legalHoldRequest struct {
		subjectScope
		Matter string `json:"matter"`
	}
	exportQuery struct {
		subjectScope
		disclosureQuery
	}
	proofRequest struct {
		Record          auditapi.RecordID `json:"record,omitzero"`
		OlderCheckpoint string            `json:"older,omitempty"`
	}
	replayRequest struct {
		Until  events.Time       `json:"until,omitzero"`
		Record auditapi.RecordID `json:"record,omitzero"`
		Policy []byte            `json:"policy,omitempty"`
	}
)

func newAuditHandler[Out, In any](c *Console, buildRequest func(*request, *In) auditapi.Request) func(*request, *In) (*Out, error) {
	return func(req *request, input *In) (*Out, error) {
		return auditapi.Fetch[Out](req.Context(), c.Audit, req.principal, new(buildRequest(req, input)))
	}
}

func newLegalHoldHandler(c *Console, topic auditapi.Topic) func(*request, *legalHoldRequest) (*auditapi.LegalHoldList, error) {
	return newAuditHandler[auditapi.LegalHoldList](c, func(_ *request, input *legalHoldRequest) auditapi.Request {
		return auditapi.Request{Topic: topic, Tenant: input.Tenant, Subject: input.Subject, Matter: input.Matter}
	})
}

func (c *Console) streamAudit(req *request, auditRequest *auditapi.Request) error {
	out := &flushingWriter{w: req.w}
	err := c.Audit(req.Context(), req.principal, auditRequest, out)
	if err != nil && out.hasWritten {
		panic(http.ErrAbortHandler) // abort the connection, so that the client cannot mistake the response for a complete one
	}
	return err
}

// flushingWriter flushes the response after each write.
type flushingWriter struct {
	w          http.ResponseWriter
	hasWritten bool
}

func (f *flushingWriter) Write(b []byte) (int, error) {
	f.hasWritten = true
	n, err := f.w.Write(b)
	if err != nil {
		return n, err
	}
	return n, http.NewResponseController(f.w).Flush()
}
