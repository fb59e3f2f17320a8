package notify

import (
	"bytes"
	"cmp"
	"slices"
	"strings"

	"writ/events"
	"writ/events/auditapi"
)

// The identifiers of OCSF's class API Activity.
const (
	ocsfVersion     = "1.10.0"
	ocsfCategoryUID = 6
	ocsfClassUID    = 6003

	ocsfActivityRead   = 2
	ocsfActivityUpdate = 3
	ocsfActivityOther  = 99

	ocsfStatusSuccess = 1
	ocsfStatusFailure = 2
	ocsfStatusOther   = 99
)

// siemSeverity is the severity of a record. Its values are those of OCSF's severity_id.
type siemSeverity int

const (
	severityInformational siemSeverity = iota + 1
	severityLow
	severityMedium
	severityHigh
)

func classifySeverity(r *auditapi.Record) siemSeverity {
	switch {
	case slices.Contains(r.Events, events.AlarmRaised) || slices.Contains(r.Events, events.LogRestored):
		return severityHigh
	case r.State == events.OutcomeUnknown:
		return severityMedium
	case isFailure(r):
		return severityLow
	}
	return severityInformational
}

func isFailure(r *auditapi.Record) bool {
	return r.State == events.NotStarted || r.State == events.Failed || r.RefusalCounts != nil || slices.Contains(r.Events, events.ActionRefused)
}

// formatEventName returns the kind of r's administrative act, or else of its last event.
func formatEventName(r *auditapi.Record) string {
	if r.AdminAct != nil {
		return string(r.AdminAct.Kind)
	}
	return string(r.Events[len(r.Events)-1])
}

type ocsfEvent struct {
	CategoryUID  int          `json:"category_uid"`
	ClassUID     int          `json:"class_uid"`
	TypeUID      int          `json:"type_uid"`
	ActivityID   int          `json:"activity_id"`
	ActivityName string       `json:"activity_name"`
	TimeMillis   int64        `json:"time"`
	SeverityID   siemSeverity `json:"severity_id"`
	StatusID     int          `json:"status_id"`
	Status       string       `json:"status"`
	StatusCode   string       `json:"status_code,omitempty"`
	StatusDetail string       `json:"status_detail,omitempty"`
	Message      string       `json:"message"`
	Metadata     ocsfMetadata `json:"metadata"`
	Actor        ocsfActor    `json:"actor"`
	API          ocsfAPI      `json:"api"`
	// Source names the sending software, because the log has no network addresses.
	Source ocsfEntity `json:"src_endpoint"`
	// Unmapped is the whole audit record.
	Unmapped *auditapi.Record `json:"unmapped"`
}

type ocsfEntity struct {
	Name string `json:"name,omitempty"`
	UID  string `json:"uid,omitempty"`
}

type ocsfMetadata struct {
	Version        string     `json:"version"`
	Product        ocsfEntity `json:"product"`
	UID            string     `json:"uid"`
	EventCode      string     `json:"event_code"`
	TenantUID      string     `json:"tenant_uid,omitempty"`
	CorrelationUID string     `json:"correlation_uid,omitempty"`
}

type ocsfActor struct {
	User        ocsfEntity `json:"user,omitzero"`
	Application ocsfEntity `json:"application,omitzero"`
	IDP         ocsfEntity `json:"idp,omitzero"`
}

type ocsfAPI struct {
	Operation string     `json:"operation"`
	Service   ocsfEntity `json:"service,omitzero"`
	Request   ocsfEntity `json:"request,omitzero"`
}

// encodeOCSF returns one API Activity event per line.
func encodeOCSF(batch []siemEvent) ([]byte, error) {
	var body bytes.Buffer
	for _, event := range batch {
		if err := auditapi.WriteJSONLine(&body, buildOCSFEvent(event)); err != nil {
			return nil, err
		}
	}
	return body.Bytes(), nil
}

func buildOCSFEvent(r siemEvent) *ocsfEvent {
	name := formatEventName(r.Record)
	event := &ocsfEvent{
		CategoryUID: ocsfCategoryUID, ClassUID: ocsfClassUID, ActivityID: ocsfActivityOther, ActivityName: name,
		TimeMillis: r.Time.Time().UnixMilli(), SeverityID: classifySeverity(r.Record),
		StatusID: ocsfStatusSuccess, Status: "Success", StatusCode: string(r.Reason), StatusDetail: r.Detail, Message: r.Summary,
		Metadata: ocsfMetadata{Version: ocsfVersion, Product: ocsfEntity{Name: "writ"}, UID: r.id, EventCode: name, TenantUID: r.Tenant, CorrelationUID: cmp.Or(r.Correlation, r.ID)},
		Actor:    ocsfActor{User: ocsfEntity{Name: cmp.Or(r.Principal, r.Subject)}, IDP: ocsfEntity{Name: r.Issuer}},
		API:      ocsfAPI{Operation: cmp.Or(r.Tool, name), Service: ocsfEntity{Name: r.Upstream}, Request: ocsfEntity{UID: r.ID}},
		Source:   ocsfEntity{Name: cmp.Or(string(r.Channel), r.Workload, r.Host, r.Actor, "writ")},
		Unmapped: r.Record,
	}
	if r.Principal == "" {
		event.Actor.Application.Name = strings.Join(append(slices.Clone(r.Delegators), r.Actor), " > ")
	}
	if event.Actor.User.Name == "" {
		event.Actor.Application.Name = cmp.Or(event.Actor.Application.Name, "writ")
	}
	switch {
	case r.ID != "" && r.IsEffect:
		event.ActivityID, event.ActivityName = ocsfActivityUpdate, "Update"
	case r.ID != "":
		event.ActivityID, event.ActivityName = ocsfActivityRead, "Read"
	}
	event.TypeUID = ocsfClassUID*100 + event.ActivityID
	switch {
	case isFailure(r.Record):
		event.StatusID, event.Status = ocsfStatusFailure, "Failure"
	case r.State != "" && !r.State.HasTakenEffect():
		event.StatusID, event.Status = ocsfStatusOther, string(r.State)
	}
	return event
}
