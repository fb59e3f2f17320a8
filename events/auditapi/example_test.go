package auditapi_test

import (
	"context"
	"fmt"
	"io"
	"log"
	"os"
	"time"

	"writ/events"
	"writ/events/auditapi"
)

// This example reads all records of one tool, a page at a time.
func ExampleClient_Search() {
	// A real Client sends the request to the audit service. This one serves two fixed pages.
	pagesByCursor := map[string]string{
		"":   `{"records": [{"record": "0:12.0", "id": "op1", "state": "started"}], "next": "c1", "more": true}`,
		"c1": `{"records": [{"record": "0:13.0", "id": "op1", "state": "committed"}], "next": "c2", "more": false}`,
	}
	client := auditapi.Client(func(_ context.Context, _ *events.Principal, req *auditapi.Request, w io.Writer) error {
		_, err := io.WriteString(w, pagesByCursor[req.Cursor])
		return err
	})

	auditor := &events.Principal{Tenant: events.DefaultTenant, Subject: "ada"}
	query := auditapi.Query{Tool: "refund"}
	for {
		page, err := client.Search(context.Background(), auditor, query)
		if err != nil {
			log.Fatal(err)
		}
		for _, record := range page.Records {
			fmt.Println(record.RecordID, record.ID, record.State)
		}
		if !page.HasMore {
			break
		}
		query.Cursor = page.NextCursor
	}
	// Output:
	// 0:12.0 op1 started
	// 0:13.0 op1 committed
}

func ExampleRecordID_UnmarshalText() {
	var id auditapi.RecordID
	if err := id.UnmarshalText([]byte("2:12.3")); err != nil {
		log.Fatal(err)
	}
	fmt.Println(id.Partition, id.Ref)
	fmt.Println(id.UnmarshalText([]byte("12")))
	// Output:
	// 2 12.3
	// invalid record ID "12" (invalid syntax): expected PARTITION:ENTRY.INDEX, such as 0:12.3
}

func ExampleNewTextPrinter() {
	printPage := auditapi.NewTextPrinter(os.Stdout)
	err := printPage([]auditapi.Record{{
		Time: events.FromTime(time.Date(2027, time.January, 9, 14, 30, 0, 0, time.UTC)),
		ID:   "op1", Tenant: "acme", Tool: "refund", State: events.Committed, Summary: "committed",
	}})
	if err != nil {
		log.Fatal(err)
	}
	// Output:
	// 2027-01-09 (UTC)
	// 14:30:00  op1                         committed          [acme] refund: committed
}
