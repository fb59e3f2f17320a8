package gateway

import (
	"net/http"
	"reflect"
	"testing"

	"writ/events"
	"writ/events/api"
	"writ/events/mcpwire"
	"writ/services/ingress/ingresstest"
)

func TestParseIntentMeta(t *testing.T) {
	for _, test := range []struct {
		meta           string
		keyHeaders     []string
		expectedIntent api.Intent
		expectedDetail string
	}{
		{meta: `{"writ/run":"r","writ/turn":"t","writ/seen":["a"],"writ/correlation":"c"}`, expectedIntent: api.Intent{Run: "r", Turn: "t", Seen: []string{"a"}, Correlation: "c"}},
		{meta: `{}`, keyHeaders: []string{"k"}, expectedIntent: api.Intent{Key: "k"}},
		{meta: `{"writ/key":"k"}`, keyHeaders: []string{`"k"`}, expectedIntent: api.Intent{Key: "k"}},
		{meta: `{"writ/key":"k"}`, keyHeaders: []string{"other"}, expectedDetail: "differs from writ/key"},
		{meta: `{}`, keyHeaders: []string{""}, expectedDetail: "one non-empty value"},
		{meta: `{}`, keyHeaders: []string{"a", "b"}, expectedDetail: "one non-empty value"},
		{meta: `{"writ/run":7}`, expectedDetail: "writ/run must be a non-empty string"},
		{meta: `{"writ/seen":"a"}`, expectedDetail: "writ/seen must be an array"},
		{meta: `{"writ/dry_run":true}`, expectedDetail: "unknown member"},
	} {
		req := &request{r: &http.Request{Header: http.Header{idempotencyKeyHeader: test.keyHeaders}}, meta: mcpwire.Split([]byte(test.meta))}
		var intent api.Intent
		if err := req.parseIntentMeta(&intent); test.expectedDetail != "" {
			ingresstest.AssertRefusal(t, err, events.InvalidRequest, test.expectedDetail)
		} else if err != nil || !reflect.DeepEqual(intent, test.expectedIntent) {
			t.Errorf("%s with the headers %q: got %+v, %v; expected %+v", test.meta, test.keyHeaders, intent, err, test.expectedIntent)
		}
	}
}
