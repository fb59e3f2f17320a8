package bus

import (
	"encoding/json/v2"
	"strings"
	"testing"

	"writ/simulation/testutil"
)

func TestListProblemsReportsUnsafeSettings(t *testing.T) {
	const safeVarz = `{"host":"0.0.0.0","tls_required":true,"max_payload":17825792,"max_control_line":32768,` +
		`"cluster":{"name":"writ","addr":"10.0.0.1","tls_required":true},"jetstream":{"config":{"sync_always":true}}}`
	for _, tc := range []struct{ original, replacement, wantProblem string }{
		{"", "", ""},
		{`"name":"writ",`, "", "in no cluster"},
		{`"sync_always":true`, "", "sync_interval: always"},
		{"17825792", "1048576", "max_payload"},
		{"32768", "4096", "max_control_line"},
		{`"tls_required":true,`, "", "callers would send their tokens unencrypted"},
		{`,"tls_required":true}`, "}", "tls under cluster"},
	} {
		var varz serverVarz
		testutil.RequireNoError(t, json.Unmarshal([]byte(strings.Replace(safeVarz, tc.original, tc.replacement, 1)), &varz))
		if got := varz.listProblems(); len(got) != min(len(tc.wantProblem), 1) || len(got) == 1 && !strings.Contains(got[0], tc.wantProblem) {
			t.Errorf("got problems %q, want %q", got, tc.wantProblem)
		}
	}
}
