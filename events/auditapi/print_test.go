package auditapi_test

import (
	"encoding/csv"
	"encoding/json/v2"
	"slices"
	"strings"
	"testing"

	"writ/events"
	"writ/events/auditapi"
)

func TestCSVEscapesFormulasAndNumbers(t *testing.T) {
	for key, want := range map[string]string{
		"plain-1": "plain-1", "=1+1": "'=1+1", " @cmd": "' @cmd", "-2": "'-2", "+2": "'+2", "\t=1": `\t=1`, "a;=1": "a;'=1", `a;"=1`: `a;'"=1`,
		"9007199254740993": "'9007199254740993", "12e5": "'12e5", "a,\"b\"\n=1": `a,"b"\n=1`, "'x": "''x",
	} {
		var out strings.Builder
		if err := auditapi.NewCSVPrinter(&out)([]auditapi.Record{{IdempotencyKey: key}}); err != nil {
			t.Fatal(err)
		}
		rows, err := csv.NewReader(strings.NewReader(out.String())).ReadAll()
		if err != nil || len(rows) != 2 {
			t.Fatalf("CSV output %q: got error %v, want a header and one row", out.String(), err)
		}
		if got := rows[1][slices.Index(rows[0], "idempotency_key")]; got != want {
			t.Errorf("cell for %q: got %q, want %q", key, got, want)
		}
	}
}

func TestPrintersEscapeControlCharacters(t *testing.T) {
	const controlText = "\x1b[2J\u202e\r\u009b"
	r := auditapi.Record{
		ID: controlText, Tool: controlText, Summary: controlText, Tenant: controlText, Subject: controlText, IdempotencyKey: controlText, Events: []events.Kind{events.OpSettled},
		Payloads: []auditapi.Payload{{Name: "arguments", Value: []byte("{\"n\": 9007199254740993,\r\"s\": \"\u202e\"}")}},
	}
	var text, lines strings.Builder
	for _, printer := range []auditapi.Printer{auditapi.NewTextPrinter(&text), auditapi.NewCSVPrinter(&text), auditapi.NewJSONLinesPrinter(&lines)} {
		if err := printer([]auditapi.Record{r}); err != nil {
			t.Fatal(err)
		}
	}
	history := &auditapi.OperationHistory{Records: []auditapi.Record{r}, Configuration: &r, ShownPayloads: r.Payloads}
	for _, out := range []string{text.String(), lines.String(), history.String()} {
		if strings.ContainsAny(out, "\x1b\u202e\r\u009b") || !strings.Contains(out, "9007199254740993") {
			t.Errorf("got %q, want no control characters and the exact integer", out)
		}
	}
	var decoded auditapi.Record
	if err := json.Unmarshal([]byte(lines.String()), &decoded); err != nil || decoded.IdempotencyKey != controlText {
		t.Errorf("JSON line %q: got key %q (error %v), want the original key", lines.String(), decoded.IdempotencyKey, err)
	}
}
