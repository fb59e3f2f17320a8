package node

import (
	"errors"
	"fmt"
	"testing"

	"writ/events"
)

func TestRefusalCounterIsBoundedAndLosesNoCount(t *testing.T) {
	const refusalCount = 10 * maxRefusalKeys
	var counter refusalCounter
	countsByBatchID := map[string]int64{}
	for i := range refusalCount {
		counter.addRefusal(fmt.Sprint("tenant", i), events.RefusalCount{Reason: events.Overloaded, Tool: fmt.Sprint("tool", i)})
		if len(counter.countsByKey) > 2*maxRefusalKeys+1 {
			t.Fatalf("got %d keys, want at most %d", len(counter.countsByKey), 2*maxRefusalKeys+1)
		}
		// Every flush but the last loses the response to a batch that was recorded.
		if isLast := i == refusalCount-1; i%1000 == 0 || isLast {
			_ = counter.flush(func(batch *events.RefusalCounts) error {
				countsByBatchID[batch.ID] = 0
				for _, refusal := range batch.Counts {
					countsByBatchID[batch.ID] += refusal.Count
				}
				if isLast {
					return nil
				}
				return errors.New("no response")
			})
		}
	}
	var total int64
	for _, count := range countsByBatchID {
		total += count
	}
	if total != refusalCount {
		t.Errorf("got %d refusals, want %d", total, refusalCount)
	}
}
