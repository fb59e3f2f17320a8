//go:build hosts && linux

package servers

import (
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5/pgproto3"
	"github.com/jackc/pgx/v5/pgtype"

	"writ/simulation/testutil"
)

const (
	apiKey    = "mk7Qp2Vx9Lr4Tn8Wz3Hd6Jb5"
	mockText  = "text from the mock"
	mockQuery = "SELECT note FROM notes"
)

// startAPIMock returns the URL of a mock of the vendors' APIs. It requires apiKey, so the key must reach each server through writ.
func startAPIMock(t *testing.T) string {
	mux := http.NewServeMux()
	for prefix, body := range map[string]string{
		"/gitlab/":    `[]`,
		"/context7/":  `"TEXT"`,
		"/notion/":    `{"object":"list","results":[{"object":"page","title":"TEXT"}]}`,
		"/firecrawl/": `{"success":true,"data":{"markdown":"TEXT"}}`,
		"/supabase/":  `[{"id":"1","slug":"acme","name":"TEXT"}]`,
		"/api/0/":     `{"id":"1","name":"TEXT","email":"ann@shop.example"}`, // Sentry's URL has no configurable path.
	} {
		mux.HandleFunc(prefix, func(w http.ResponseWriter, r *http.Request) {
			if r.Header.Get("Authorization") != "Bearer "+apiKey {
				http.Error(w, "the bearer token is not the expected key", http.StatusUnauthorized)
				return
			}
			w.Header().Set("Content-Type", "application/json")
			_, _ = io.WriteString(w, strings.ReplaceAll(body, "TEXT", mockText))
		})
	}
	server := httptest.NewServer(mux)
	t.Cleanup(server.Close)
	return server.URL
}

// startDatabaseMock returns the URL of a mock of PostgreSQL, which does not run as the namespace's only user, root.
func startDatabaseMock(t *testing.T) string {
	listener := testutil.Must(net.Listen("tcp", "127.0.0.1:0"))
	t.Cleanup(func() { _ = listener.Close() })
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			go serveDatabaseConnection(conn)
		}
	}()
	return "postgres://ann@" + listener.Addr().String() + "/shop"
}

// serveDatabaseConnection returns one row for mockQuery, and a syntax error for any other SELECT.
func serveDatabaseConnection(conn net.Conn) {
	defer func() { _ = conn.Close() }()
	backend := pgproto3.NewBackend(conn, conn)
	if _, err := backend.ReceiveStartupMessage(); err != nil {
		return
	}
	for backend.Send(&pgproto3.AuthenticationOk{}); ; {
		backend.Send(&pgproto3.ReadyForQuery{TxStatus: 'I'})
		_ = backend.Flush() // After an error, Receive fails too.
		message, _ := backend.Receive()
		switch query, isQuery := message.(*pgproto3.Query); {
		case !isQuery:
			return
		case query.String == mockQuery:
			backend.Send(&pgproto3.RowDescription{Fields: []pgproto3.FieldDescription{{Name: []byte("note"), DataTypeOID: pgtype.TextOID}}})
			backend.Send(&pgproto3.DataRow{Values: [][]byte{[]byte(mockText)}})
			backend.Send(&pgproto3.CommandComplete{CommandTag: []byte("SELECT 1")})
		case strings.HasPrefix(query.String, "SELECT"):
			backend.Send(&pgproto3.ErrorResponse{Severity: "ERROR", Code: "42601", Message: "syntax error"})
		default:
			backend.Send(&pgproto3.CommandComplete{CommandTag: []byte(query.String)})
		}
	}
}
