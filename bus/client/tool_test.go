package client

import (
	"context"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"strings"
	"testing"
	"time"

	"writ/events/api"
)

func newEchoTool[T any]() Tool {
	return NewTool("echo", "", func(_ context.Context, _ *api.WorkerJob, input T) (T, error) { return input, nil })
}

func TestToolDerivesSchemasAndKeepsDigits(t *testing.T) {
	type payment struct {
		Amount  int64          `json:"amount" jsonschema:"in cents"`
		Receipt []byte         `json:"receipt,omitempty"`
		Extra   jsontext.Value `json:"extra,omitzero"`
	}
	tool := newEchoTool[*payment]()
	const wantSchema = `{"type":"object","properties":{"amount":{"type":"integer","description":"in cents"},"receipt":{"type":"string","contentEncoding":"base64"},"extra":true},` +
		`"required":["amount"],"additionalProperties":false}`
	for _, schema := range []any{tool.definition.InputSchema, tool.definition.OutputSchema} {
		if got, err := json.Marshal(schema); err != nil || string(got) != wantSchema {
			t.Errorf("schema = %s, %v; want %s", got, err, wantSchema)
		}
	}
	const args = `{"amount":9007199254740993,"receipt":"AQ==","extra":0.10000000000000000001}`
	if got := tool.runJob(t.Context(), &api.WorkerJob{Args: []byte(args)}); !strings.HasSuffix(string(got.Result), `"structuredContent":`+args+`}`) {
		t.Errorf("runJob = %s%s, want the arguments as structured content", got.Result, got.Error)
	}
}

func TestStartWorkerRejectsInvalidInputType(t *testing.T) {
	for _, tool := range []Tool{newEchoTool[string](), newEchoTool[time.Time](), newEchoTool[struct{ Callback func() }]()} {
		if _, err := new(Client).StartWorker(t.Context(), WorkerOptions{}, tool); err == nil || !strings.Contains(err.Error(), `tool "echo"`) {
			t.Errorf("StartWorker returned %v, want an error that names the tool", err)
		}
	}
}
