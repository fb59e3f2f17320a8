// Command auditor replays a tenant's audit feed from its start, and checks it
// against rules of its own. It needs nothing but an auditor's token:
//
//	export WRIT_TOKEN=$(writ token --subject ada --person --role auditor)
//	go run ./simulation/examples/auditor nats://127.0.0.1:PORT
package main

import (
	"encoding/json/v2"
	"fmt"
	"log"
	"os"
	"slices"
	"time"

	"github.com/nats-io/nats.go"

	"writ/bus"
	"writ/events"
	"writ/events/auditapi"
)

func main() {
	if len(os.Args) != 2 {
		log.Fatal("usage: WRIT_TOKEN=… auditor NATS_URL")
	}
	c := checker{statesByID: map[string]events.State{}, requiredApproval: map[string]bool{}}
	if err := replayFeed(os.Args[1], os.Getenv("WRIT_TOKEN"), c.checkRecord); err != nil {
		log.Fatal(err)
	}
	fmt.Printf("%d operations, %d findings\n", len(c.statesByID), c.findingCount)
	if c.findingCount > 0 {
		os.Exit(1)
	}
}

// replayFeed calls visit for every existing record. To follow new records too, set the query's Wait field and keep looping.
func replayFeed(url, token string, visit func(auditapi.Record)) error {
	callerID := bus.CallerID(token)
	conn, err := nats.Connect(url, nats.Token(token), nats.CustomInboxPrefix("writ.inbox."+callerID))
	if err != nil {
		return err
	}
	defer conn.Close()
	for query := (auditapi.Query{Limit: auditapi.MaxLimit}); ; {
		request, err := json.Marshal(query)
		if err != nil {
			return err
		}
		reply, err := conn.Request("writ.v1."+callerID+".audit", request, time.Minute)
		if err != nil {
			return err
		}
		var response struct {
			auditapi.Page
			Refusal *events.Refusal `json:"refusal"`
		}
		if err := json.Unmarshal(reply.Data, &response); err != nil {
			return err
		}
		if response.Refusal != nil {
			return response.Refusal
		}
		for _, record := range response.Records {
			visit(record)
		}
		if query.Cursor = response.NextCursor; !response.HasMore {
			return nil
		}
	}
}

// checker tracks each operation's state from the audit feed, independently of writ.
type checker struct {
	statesByID       map[string]events.State
	requiredApproval map[string]bool
	findingCount     int
}

func (c *checker) checkRecord(r auditapi.Record) {
	if r.ID == "" {
		return
	}
	if r.PreviousState != c.statesByID[r.ID] {
		c.reportFinding(r, fmt.Sprintf("previous state is %q, expected %q: a record is missing", r.PreviousState, c.statesByID[r.ID]))
	}
	c.statesByID[r.ID] = r.State
	c.requiredApproval[r.ID] = c.requiredApproval[r.ID] || r.State == events.AwaitingApproval
	if slices.Contains(r.Events, events.OpStarted) && r.IsEffect {
		fmt.Printf("%s  %q ran for %q, under rule %q, approved by %q\n", r.Time, r.Tool, r.Subject, r.Rule, r.Approvers)
		if c.requiredApproval[r.ID] && len(r.Approvers) == 0 {
			c.reportFinding(r, "the operation required approval, but started without an approver")
		}
	}
}

func (c *checker) reportFinding(r auditapi.Record, description string) {
	c.findingCount++
	fmt.Printf("finding at %s, operation %s: %s\n", r.RecordID, r.ID, description)
}
