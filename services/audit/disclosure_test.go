package audit

import (
	"bytes"
	"context"
	"errors"
	"testing"

	"writ/events"
	"writ/events/auditapi"
)

func TestDisclosureRequiresItsRecord(t *testing.T) {
	f := newFormat2Fixture(t)
	opID := f.commitRefund("acme", "dana")
	f.service.opts.RecordAdminAct = func(context.Context, events.AdminAct) error { return errors.New("the disk is full") }
	for _, req := range []auditapi.Request{{Topic: auditapi.TopicRecords}, {Topic: auditapi.TopicExplain, Op: opID}, {Topic: auditapi.TopicExport}} {
		for _, req.Disclose = range []bool{false, true} {
			var response bytes.Buffer
			if err := f.service.ServeRequest(t.Context(), operator, &req, &response); (err != nil) != req.Disclose || (response.Len() == 0) != req.Disclose {
				t.Errorf("%s with disclose = %t: got %d bytes and error %v, want only a disclosure to fail, without any byte", req.Topic, req.Disclose, response.Len(), err)
			}
		}
	}
}

func TestAdminActIsRecordedOnce(t *testing.T) {
	f := newFormat2Fixture(t)
	act := events.NewAdminAct("key_rotated", operator).WithDetail("generation", "2")
	for range 2 {
		if err := f.sendSystemCommand(events.System{AdminAct: &act}); err != nil {
			t.Fatal(err)
		}
	}
	if found := searchAllPages(t, f.client(), operator, auditapi.Query{Event: "key_rotated", Principal: "root"}); len(found) != 1 || found[0].Summary != "key rotated by root: generation 2" {
		t.Errorf("got %+v, want one record of the act", found)
	}
}
