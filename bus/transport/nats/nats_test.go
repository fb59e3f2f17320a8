package nats

import (
	"slices"
	"testing"

	"writ/events"
)

func TestOutdatedSenderMayOnlyReport(t *testing.T) {
	for _, tc := range []struct {
		logFormat, senderFormat int
		wantRequestIDs          []uint64
	}{
		{events.Format1, 0, []uint64{1, 2, 3}},
		{events.Format2, events.Format2, []uint64{1, 2, 3}},
		{events.Format2, 0, []uint64{2}},
	} {
		batch := &events.MessageBatch{Format: tc.senderFormat, Messages: []events.Message{
			{RequestID: 1, Command: &events.Command{Call: &events.Call{}}},
			{RequestID: 2, Command: &events.Command{Report: &events.Report{}}},
			{RequestID: 3, Command: &events.Command{System: &events.System{Worker: &events.Worker{}}}},
		}}
		dropOutdatedMessages(batch, tc.logFormat)
		var got []uint64
		for _, message := range batch.Messages {
			got = append(got, message.RequestID)
		}
		if !slices.Equal(got, tc.wantRequestIDs) {
			t.Errorf("log format %d, sender format %d: got messages %v, want %v", tc.logFormat, tc.senderFormat, got, tc.wantRequestIDs)
		}
	}
}
