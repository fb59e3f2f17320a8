package notify

import (
	"encoding/hex"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	collectorpb "go.opentelemetry.io/proto/otlp/collector/logs/v1"
	commonpb "go.opentelemetry.io/proto/otlp/common/v1"
	logspb "go.opentelemetry.io/proto/otlp/logs/v1"
	resourcepb "go.opentelemetry.io/proto/otlp/resource/v1"
	"google.golang.org/protobuf/proto"

	"writ/events/canon"
)

const traceIDBytes = 16

var otlpSeverities = map[siemSeverity]logspb.SeverityNumber{
	severityInformational: logspb.SeverityNumber_SEVERITY_NUMBER_INFO,
	severityLow:           logspb.SeverityNumber_SEVERITY_NUMBER_WARN,
	severityMedium:        logspb.SeverityNumber_SEVERITY_NUMBER_WARN,
	severityHigh:          logspb.SeverityNumber_SEVERITY_NUMBER_ERROR,
}

// encodeOTLP returns an ExportLogsServiceRequest with one log record per event.
func encodeOTLP(batch []siemEvent) ([]byte, error) {
	scopeLogs := &logspb.ScopeLogs{Scope: &commonpb.InstrumentationScope{Name: "writ.audit"}}
	for _, event := range batch {
		record, err := buildLogRecord(event)
		if err != nil {
			return nil, err
		}
		scopeLogs.LogRecords = append(scopeLogs.LogRecords, record)
	}
	return proto.Marshal(&collectorpb.ExportLogsServiceRequest{ResourceLogs: []*logspb.ResourceLogs{{
		Resource:  &resourcepb.Resource{Attributes: []*commonpb.KeyValue{{Key: "service.name", Value: newStringValue("writ")}}},
		ScopeLogs: []*logspb.ScopeLogs{scopeLogs},
	}}})
}

// buildLogRecord returns a log record that has each non-empty member of the audit record as the attribute writ.MEMBER.
func buildLogRecord(event siemEvent) (*logspb.LogRecord, error) {
	encoded, err := json.Marshal(event.Record, jsontext.AllowInvalidUTF8(true))
	var members map[string]jsontext.Value
	if err == nil {
		err = json.Unmarshal(encoded, &members)
	}
	severity := otlpSeverities[classifySeverity(event.Record)]
	record := &logspb.LogRecord{
		TimeUnixNano: uint64(event.Time.Time().UnixNano()), ObservedTimeUnixNano: uint64(time.Now().UnixNano()),
		SeverityNumber: severity, SeverityText: strings.TrimPrefix(severity.String(), "SEVERITY_NUMBER_"),
		EventName: "writ." + formatEventName(event.Record), Body: newStringValue(canon.EscapeInvisible(event.Summary)),
		Attributes: []*commonpb.KeyValue{{Key: "log.record.uid", Value: newStringValue(event.id)}},
	}
	if traceID, err := hex.DecodeString(event.Trace); err == nil && len(traceID) == traceIDBytes {
		record.TraceId = traceID
	}
	for _, name := range slices.Sorted(maps.Keys(members)) {
		if name != "summary" && name != "time" && string(members[name]) != `""` {
			record.Attributes = append(record.Attributes, &commonpb.KeyValue{Key: "writ." + name, Value: convertJSONValue(members[name])})
		}
	}
	return record, err
}

// newStringValue replaces invalid UTF-8, which protobuf cannot encode.
func newStringValue(text string) *commonpb.AnyValue {
	return &commonpb.AnyValue{Value: &commonpb.AnyValue_StringValue{StringValue: strings.ToValidUTF8(text, "\uFFFD")}}
}

// convertJSONValue converts a valid JSON value. An object becomes its JSON text, because many backends drop nested attributes.
func convertJSONValue(value jsontext.Value) *commonpb.AnyValue {
	var (
		text     string
		number   float64
		elements []jsontext.Value
	)
	switch kind := value.Kind(); {
	case kind == 't' || kind == 'f':
		return &commonpb.AnyValue{Value: &commonpb.AnyValue_BoolValue{BoolValue: kind == 't'}}
	case kind == '"' && json.Unmarshal(value, &text) == nil:
		return newStringValue(text)
	case kind == '0' && json.Unmarshal(value, &number) == nil:
		return &commonpb.AnyValue{Value: &commonpb.AnyValue_DoubleValue{DoubleValue: number}}
	case kind == '[' && json.Unmarshal(value, &elements) == nil:
		array := new(commonpb.ArrayValue)
		for _, element := range elements {
			array.Values = append(array.Values, convertJSONValue(element))
		}
		return &commonpb.AnyValue{Value: &commonpb.AnyValue_ArrayValue{ArrayValue: array}}
	}
	return newStringValue(string(value))
}

// describeOTLPRejection describes a partial success, which OTLP forbids a client to retry. It returns "" for any other response.
func describeOTLPRejection(body []byte) string {
	var response collectorpb.ExportLogsServiceResponse
	if proto.Unmarshal(body, &response) != nil || response.GetPartialSuccess().GetRejectedLogRecords() == 0 {
		return ""
	}
	return fmt.Sprintf("%d records were rejected: %.200s", response.GetPartialSuccess().GetRejectedLogRecords(), response.GetPartialSuccess().GetErrorMessage())
}
