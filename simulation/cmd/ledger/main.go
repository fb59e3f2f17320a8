// Command ledger serves the ledger's tools over stdio. Its argument is the path of the journal.
package main

import (
	"context"
	"log"
	"os"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"writ/simulation/toolservers/ledger"
)

func main() {
	if len(os.Args) != 2 {
		log.Fatal("usage: ledger JOURNAL")
	}
	l, err := ledger.Open(os.Args[1])
	if err != nil {
		log.Fatal(err)
	}
	go exitWhenJournalRemoved(os.Args[1])
	if err := l.NewServer().Run(context.Background(), &mcp.StdioTransport{}); err != nil {
		log.Fatal(err)
	}
}

// exitWhenJournalRemoved exits the process once the test has deleted journalPath. Otherwise a stalled server whose writ was killed
// would outlive its test.
func exitWhenJournalRemoved(journalPath string) {
	for range time.Tick(time.Second) {
		if _, err := os.Stat(journalPath); err != nil {
			log.Fatal(err)
		}
	}
}
