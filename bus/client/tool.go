package client

import (
	"context"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"fmt"
	"reflect"
	"strings"

	"github.com/google/jsonschema-go/jsonschema"

	"writ/events/api"
	"writ/events/canon"
)

// maxErrorBytes limits the message of a function's error or panic.
const maxErrorBytes = 16 << 10

// ErrOutcomeUnknown is the error that a ToolFunc wraps if it cannot tell whether its effect happened. The operation is then
// outcome_unknown instead of failed.
var ErrOutcomeUnknown = errors.New("the outcome is unknown")

// ToolFunc implements a tool. ctx is done when the call times out or is cancelled, or the Client is closed.
//
// An error makes the operation failed, and the caller sees its message. After a panic, an error that wraps ErrOutcomeUnknown, or an
// error once ctx is done, an effect is outcome_unknown instead.
type ToolFunc[In, Out any] func(ctx context.Context, job *api.WorkerJob, input In) (Out, error)

// Tool is a function that a Worker serves, with its MCP definition.
type Tool struct {
	definition toolDefinition
	call       func(context.Context, *api.WorkerJob) (output any, err error)
	// err is the error of deriving the schemas. StartWorker returns it.
	err error
}

type toolDefinition struct {
	Name         string             `json:"name"`
	Description  string             `json:"description,omitempty"`
	InputSchema  *jsonschema.Schema `json:"inputSchema"`
	OutputSchema *jsonschema.Schema `json:"outputSchema,omitzero"`
	Annotations  map[string]bool    `json:"annotations,omitempty"`
}

// NewTool returns an effect that calls function. The input schema is derived from In, which must be a struct or a map: a field is
// required unless its json tag has omitempty or omitzero, and its jsonschema tag is its description. If Out is a struct or a map, the
// output schema is derived likewise. A string is returned as text, and any other Out as JSON text.
func NewTool[In, Out any](name, description string, function ToolFunc[In, Out]) Tool {
	inputSchema, inputErr := deriveObjectSchema(reflect.TypeFor[In]())
	if inputErr == nil && inputSchema == nil {
		inputErr = fmt.Errorf("the input type is %s, expected a struct or a map", reflect.TypeFor[In]())
	}
	outputSchema, outputErr := deriveObjectSchema(reflect.TypeFor[Out]())
	return Tool{
		definition: toolDefinition{Name: name, Description: description, InputSchema: inputSchema, OutputSchema: outputSchema},
		err:        errors.Join(inputErr, outputErr),
		call: func(ctx context.Context, job *api.WorkerJob) (any, error) {
			var input In
			if err := json.Unmarshal(job.Args, &input); err != nil {
				return nil, fmt.Errorf("decode the arguments: %w", err)
			}
			return function(ctx, job, input)
		},
	}
}

// NewReadTool is like NewTool for a function without side effects. Its calls need no idempotency key.
func NewReadTool[In, Out any](name, description string, function ToolFunc[In, Out]) Tool {
	tool := NewTool(name, description, function)
	tool.definition.Annotations = map[string]bool{"readOnlyHint": true}
	return tool
}

// schemaOptions describes the types whose JSON form differs from their kind.
var schemaOptions = &jsonschema.ForOptions{TypeSchemas: map[reflect.Type]*jsonschema.Schema{
	reflect.TypeFor[[]byte]():         {Type: "string", ContentEncoding: "base64"},
	reflect.TypeFor[jsontext.Value](): {},
}}

// deriveObjectSchema returns the schema of t, or nil if t is not encoded as a JSON object.
func deriveObjectSchema(t reflect.Type) (*jsonschema.Schema, error) {
	for t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	schema, err := jsonschema.ForType(t, schemaOptions)
	if err != nil || schema.Type != "object" {
		return nil, err
	}
	return schema, nil
}

// runJob calls the tool's function, and returns its outcome without the job's ID.
func (t *Tool) runJob(ctx context.Context, job *api.WorkerJob) (result api.WorkerResult) {
	defer func() {
		if value := recover(); value != nil {
			result = api.WorkerResult{Error: formatMessage("the function panicked: %v", value)}
		}
	}()
	output, err := t.call(ctx, job)
	switch {
	case err == nil:
		if result.Result, err = encodeOutput(output); err != nil {
			result.Error = formatMessage("the function returned a value that cannot be encoded: %v", err)
		} else if len(result.Result) > api.MaxWorkerBatchBytes {
			result.Result, result.TooLarge = jsontext.Value(`{}`), true
		}
	case ctx.Err() != nil || errors.Is(err, ErrOutcomeUnknown):
		result.Error = formatMessage("the function did not finish: %v", err)
	default:
		result.Result, _ = json.Marshal(newTextResult(formatMessage("%v", err), true)) // Valid UTF-8 always encodes.
	}
	return result
}

// formatMessage is fmt.Sprintf with a result that is valid UTF-8 and is truncated to maxErrorBytes.
func formatMessage(format string, args ...any) string {
	return strings.ToValidUTF8(canon.Truncate(fmt.Sprintf(format, args...), maxErrorBytes), "\uFFFD")
}

// toolResult is an MCP tool result.
type toolResult struct {
	Content           []textContent  `json:"content"`
	StructuredContent jsontext.Value `json:"structuredContent,omitzero"`
	IsError           bool           `json:"isError,omitzero"`
}

type textContent struct {
	Type string `json:"type"`
	Text string `json:"text"`
}

func newTextResult(text string, isError bool) toolResult {
	return toolResult{Content: []textContent{{"text", text}}, IsError: isError}
}

// encodeOutput returns the MCP tool result for a function's output.
func encodeOutput(output any) (jsontext.Value, error) {
	if text, ok := output.(string); ok {
		return json.Marshal(newTextResult(strings.ToValidUTF8(text, "\uFFFD"), false))
	}
	encoded, err := json.Marshal(output, json.Deterministic(true))
	if err != nil {
		return nil, err
	}
	result := newTextResult(string(encoded), false)
	if jsontext.Value(encoded).Kind() == '{' {
		result.StructuredContent = encoded
	}
	return json.Marshal(result)
}
