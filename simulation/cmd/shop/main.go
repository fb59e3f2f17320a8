// Command shop runs the example order service with the owner kit and SQLite.
package main

import (
	"context"
	"database/sql"
	"errors"
	"flag"
	"fmt"
	"log"
	"net"
	"net/http"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"
	_ "modernc.org/sqlite"

	"writ/cmd/writ/shop"
	"writ/services/owner"
)

func main() {
	listenAddress := flag.String("listen", "127.0.0.1:9000", "the address that serves /mcp, and /effects for the number of executed effects")
	stdioName := flag.String("stdio", "", "serve over stdio instead of HTTP, as the upstream with this `name`")
	writURL := flag.String("writ", "http://127.0.0.1:7420", "the URL of writ")
	dbPath := flag.String("db", "shop.db", "the SQLite file")
	flag.Parse()
	if err := run(context.Background(), *listenAddress, *stdioName, *writURL, *dbPath); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, listenAddress, stdioName, writURL, dbPath string) error {
	db, err := sql.Open("sqlite", dbPath+"?_pragma=busy_timeout(30000)&_pragma=journal_mode(wal)")
	if err != nil {
		return err
	}
	if stdioName != "" {
		service, err := shop.NewWithOwnerKit(ctx, owner.Options{DB: db, Writ: writURL, Audience: "writ:upstream:" + stdioName})
		if err != nil {
			return err
		}
		return errors.Join(service.Server.Run(ctx, &mcp.StdioTransport{}), db.Close())
	}
	listener, err := net.Listen("tcp", listenAddress)
	if err != nil {
		return err
	}
	url := fmt.Sprintf("http://%s/mcp", listener.Addr())
	service, err := shop.NewWithOwnerKit(ctx, owner.Options{DB: db, Writ: writURL, Audience: url})
	if err != nil {
		return err
	}
	mux := http.NewServeMux()
	mux.Handle("/mcp", service)
	mux.HandleFunc("GET /effects", func(w http.ResponseWriter, r *http.Request) {
		effectCount, err := service.CountEffects(r.Context())
		if err != nil {
			http.Error(w, err.Error(), http.StatusInternalServerError)
			return
		}
		_, _ = fmt.Fprintln(w, effectCount)
	})
	fmt.Printf("# The shop is running. For writ.yaml:\nupstreams:\n  shop:\n    url: %s\n    owner_kit: true%s", url, shop.ToolsConfig)
	return (&http.Server{Handler: mux, ReadHeaderTimeout: 10 * time.Second}).Serve(listener)
}
