package main

import (
	"testing"

	"writ/events/auditapi"
)

func TestReceiptWithFailuresIsAnError(t *testing.T) {
	if err := checkFailures(new(auditapi.ReceiptResult)); err != nil {
		t.Errorf("for 0 failures, got %v, expected no error", err)
	}
	if checkFailures(&auditapi.ReceiptResult{Failures: []string{"no votes"}}) == nil {
		t.Error("for 1 failure, got no error")
	}
}
