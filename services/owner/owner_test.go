package owner_test

import (
	"context"
	"crypto/ed25519"
	"database/sql"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/go-jose/go-jose/v4"
	_ "github.com/jackc/pgx/v5/stdlib"
	"github.com/modelcontextprotocol/go-sdk/mcp"
	_ "modernc.org/sqlite"

	"writ/events/credential"
	"writ/services/owner"
	"writ/simulation/testutil"
	"writ/simulation/testutil/postgres"
)

func TestGuardOnSQLite(t *testing.T) {
	t.Parallel()
	runGuardTests(t, openSQLite(t))
}

func openSQLite(t *testing.T) *sql.DB {
	return testutil.Must(sql.Open("sqlite", filepath.Join(t.TempDir(), "db")+"?_pragma=busy_timeout(60000)&_pragma=journal_mode(wal)"))
}

func TestSQLiteAutomaticRollbackDiscardsWrites(t *testing.T) {
	t.Parallel()
	db := openSQLite(t)
	t.Cleanup(func() { _ = db.Close() })
	b := newBankFixture(t, db)
	for _, step := range []string{"then return", "then write"} {
		assertContains(t, b.callTool(step, "pay", `{"rollback":"`+step+`"}`, nil), "store the outcome", "rolled")
		b.assertPaymentCount(t, step, 0)
		assertContains(t, b.lookUpOutcome(step), `"state":"absent"`)
	}
	b.callTool("next", "pay", `{}`, nil)
	b.assertPaymentCount(t, "next", 1)
}

func TestGuardOnPostgreSQL(t *testing.T) {
	t.Parallel()
	server, err := postgres.Start(t.Context(), "fsync=off")
	if errors.Is(err, postgres.ErrNotInstalled) && os.Getenv("CI") != "true" {
		t.Skip(err)
	} else if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = server.Stop() })
	runGuardTests(t, testutil.Must(sql.Open("pgx", server.URL)))
}

func runGuardTests(t *testing.T, db *sql.DB) {
	t.Cleanup(func() { _ = db.Close() })
	b := newBankFixture(t, db)
	const largeIDMember = `"id":9007199254740993`

	t.Run("concurrent deliveries apply once and return the same result", func(t *testing.T) {
		var deliveries sync.WaitGroup
		for range 8 {
			deliveries.Go(func() { assertContains(t, b.callTool("a", "pay", `{}`, nil), largeIDMember) })
		}
		deliveries.Wait()
		b.assertPaymentCount(t, "a", 1)
		assertContains(t, b.lookUpOutcome("a"), `"state":"committed"`, largeIDMember, "dana by worker for planner")
		assertContains(t, b.callTool("a", "pay", `{"more":1}`, nil), "used for another call")
		var approval string
		if err := db.QueryRow(`SELECT approval FROM writ_outcomes WHERE operation = 'a'`).Scan(&approval); err != nil || approval != "a" {
			t.Errorf("got approval %q (error %v), want a", approval, err)
		}
	})

	t.Run("tool error rolls back and is stored", func(t *testing.T) {
		for _, failureMode := range []string{"error", "sql"} {
			for range 2 {
				assertContains(t, b.callTool(failureMode, "pay", `{"fail":"`+failureMode+`"}`, nil), `"isError":true`)
			}
			b.assertPaymentCount(t, failureMode, 0)
			assertContains(t, b.lookUpOutcome(failureMode), `"state":"failed"`)
		}
	})

	t.Run("protocol error stores no outcome", func(t *testing.T) {
		assertContains(t, b.callTool("b", "pay", `{"fail":"protocol"}`, nil), "injected protocol error")
		b.assertPaymentCount(t, "b", 0)
		assertContains(t, b.lookUpOutcome("b"), `"state":"absent"`)
	})

	t.Run("absent outcome is permanent", func(t *testing.T) {
		assertContains(t, b.lookUpOutcome("c"), `"state":"absent"`)
		assertContains(t, b.callTool("c", "pay", `{}`, nil), "can no longer run")
		assertContains(t, b.lookUpOutcome("c"), `"state":"absent"`)
		b.assertPaymentCount(t, "c", 0)
	})

	t.Run("lookup blocks on a transaction in flight", func(t *testing.T) {
		payResult, lookupResult := make(chan string), make(chan string, 1)
		go func() { payResult <- b.callTool("d", "pay", `{"hold":true}`, nil) }()
		<-b.barrier
		go func() { lookupResult <- b.lookUpOutcome("d") }()
		// The lookup is in flight once it holds a second database connection.
		testutil.WaitUntil(t, "the lookup to start", func() bool { return db.Stats().InUse >= 2 || len(lookupResult) > 0 })
		b.barrier <- struct{}{}
		assertContains(t, <-payResult, largeIDMember)
		assertContains(t, <-lookupResult, `"state":"committed"`)
	})

	t.Run("concurrent lookup agrees with the effect", func(t *testing.T) {
		for n := range 30 {
			op := fmt.Sprint("race", n)
			var delivery sync.WaitGroup
			delivery.Go(func() { b.callTool(op, "pay", `{}`, nil) })
			time.Sleep(time.Duration(n) * 50 * time.Microsecond) // varies the interleaving; any order must pass
			committedCount := strings.Count(b.lookUpOutcome(op), `"state":"committed"`)
			delivery.Wait()
			b.assertPaymentCount(t, op, committedCount)
		}
	})

	t.Run("write in a read fails without claiming the operation ID", func(t *testing.T) {
		assertContains(t, b.callTool("e", "pay", `{}`, func(p *credential.Payload) { p.Read = true }), `"isError":true`, "read")
		b.assertPaymentCount(t, "e", 0)
		assertContains(t, b.callTool("e", "pay", `{}`, nil), largeIDMember)
	})

	t.Run("early commit by the tool is not reported as absent", func(t *testing.T) {
		assertContains(t, b.callTool("early", "pay", `{"fail":"commit"}`, nil), "injected protocol error")
		b.assertPaymentCount(t, "early", 1)
		assertContains(t, b.lookUpOutcome("early"), "outcome is unknown")
	})

	t.Run("credential is bound to one call", func(t *testing.T) {
		for want, modify := range map[string]func(*credential.Payload){
			"other arguments": func(p *credential.Payload) {
				p.ArgumentsHash = testutil.Must(credential.HashArguments([]byte(`{"n":9007199254740992}`)))
			},
			"another tool":   func(p *credential.Payload) { p.Tool = credential.OutcomeTool },
			"this server is": func(p *credential.Payload) { p.Audience = "writ:upstream:other" },
			"expired":        func(p *credential.Payload) { p.Expires = time.Now().Unix() - 1 },
			"no operation":   func(p *credential.Payload) { p.Operation = "" },
		} {
			assertContains(t, b.callTool("f", "pay", `{"n":9007199254740993}`, modify), want)
		}
		assertContains(t, b.callTool("f", credential.OutcomeTool, `{"operation":"a"}`, nil), "another operation")
		assertContains(t, b.sendCall("pay", `{}`, ""), "no credential")
		untrustedClient := *b
		untrustedClient.signer, _ = newSigningKey()
		assertContains(t, untrustedClient.callTool("f", "pay", `{}`, nil), "verify the credential's signature")
		b.assertPaymentCount(t, "f", 0)
	})
}

// bankFixture is a guarded MCP server and a client that signs credentials in writ's format.
type bankFixture struct {
	db      *sql.DB
	signer  jose.Signer
	session *mcp.ClientSession
	barrier chan struct{}
}

func newSigningKey() (jose.Signer, jose.JSONWebKeySet) {
	publicKey, privateKey, _ := ed25519.GenerateKey(nil)
	return testutil.Must(jose.NewSigner(jose.SigningKey{Algorithm: jose.EdDSA, Key: privateKey}, nil)), jose.JSONWebKeySet{Keys: []jose.JSONWebKey{{Key: publicKey}}}
}

func newBankFixture(t *testing.T, db *sql.DB) *bankFixture {
	signer, keys := newSigningKey()
	b := &bankFixture{db: db, signer: signer, barrier: make(chan struct{})}
	jwksServer := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _ = json.MarshalWrite(w, keys) }))
	t.Cleanup(jwksServer.Close)
	testutil.Must(db.Exec(`CREATE TABLE payments (operation TEXT)`))

	server := mcp.NewServer(&mcp.Implementation{Name: "bank"}, nil)
	if err := owner.Guard(t.Context(), server, owner.Options{DB: db, Writ: jwksServer.URL, Audience: "writ:upstream:bank"}); err != nil {
		t.Fatal(err)
	}
	server.AddTool(&mcp.Tool{Name: "pay", InputSchema: jsontext.Value(`{"type":"object"}`)}, b.handlePay)
	clientTransport, serverTransport := mcp.NewInMemoryTransports()
	testutil.Must(server.Connect(t.Context(), serverTransport, nil))
	b.session = testutil.Must(mcp.NewClient(&mcp.Implementation{Name: "test"}, nil).Connect(t.Context(), clientTransport, nil))
	t.Cleanup(func() { _ = b.session.Close() })
	return b
}

func (b *bankFixture) handlePay(ctx context.Context, req *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
	call, result := owner.Call(ctx), new(mcp.CallToolResult)
	_, err := owner.Tx(ctx).ExecContext(ctx, `INSERT INTO payments VALUES ($1)`, call.Operation)
	switch string(req.Params.Arguments) {
	case `{"hold":true}`:
		b.barrier <- struct{}{}
		<-b.barrier
	case `{"fail":"protocol"}`:
		return nil, errors.New("injected protocol error")
	case `{"fail":"commit"}`:
		testutil.Must(owner.Tx(ctx).ExecContext(ctx, `COMMIT`))
		return nil, errors.New("injected protocol error")
	case `{"rollback":"then return"}`, `{"rollback":"then write"}`:
		// The handler ignores the error, but this conflict clause makes SQLite roll back the transaction.
		_, _ = owner.Tx(ctx).ExecContext(ctx, `INSERT OR ROLLBACK INTO payments (rowid) SELECT max(rowid) FROM payments`)
		if strings.Contains(string(req.Params.Arguments), "write") {
			_, err = owner.Tx(ctx).ExecContext(ctx, `INSERT INTO payments VALUES ($1)`, call.Operation)
			_ = owner.Tx(ctx).QueryRowContext(ctx, `INSERT INTO payments VALUES ($1) RETURNING 1`, call.Operation).Scan(new(int))
		}
	case `{"fail":"error"}`:
		err = errors.New("declined")
	case `{"fail":"sql"}`:
		_, err = owner.Tx(ctx).ExecContext(ctx, `SELECT * FROM missing_table`)
	}
	if err != nil {
		result.SetError(err)
	} else {
		result.StructuredContent = jsontext.Value(fmt.Sprintf(`{"id":9007199254740993,"who":"%s by %s for %s"}`, call.Subject, call.Actor, call.Delegators[0]))
	}
	return result, nil
}

func (b *bankFixture) callTool(operationID, tool, args string, modify func(*credential.Payload)) string {
	p := credential.Payload{
		Tenant: "default", Subject: "dana", Operation: operationID, Approval: operationID, Tool: tool,
		Audience: "writ:upstream:bank", Expires: time.Now().Add(time.Hour).Unix(), Act: credential.BuildActClaim("worker", []string{"planner"}),
		ArgumentsHash: testutil.Must(credential.HashArguments([]byte(args))),
	}
	if modify != nil {
		modify(&p)
	}
	return b.sendCall(tool, args, "Bearer "+testutil.Must(testutil.Must(b.signer.Sign(testutil.Must(json.Marshal(p)))).CompactSerialize()))
}

func (b *bankFixture) sendCall(tool, args, token string) string {
	result, err := b.session.CallTool(context.Background(), &mcp.CallToolParams{Name: tool, Arguments: jsontext.Value(args), Meta: mcp.Meta{credential.MetaKey: token}})
	if err != nil {
		return err.Error()
	}
	return string(testutil.Must(result.MarshalJSON()))
}

func (b *bankFixture) lookUpOutcome(operationID string) string {
	return b.callTool(operationID, credential.OutcomeTool, `{"operation":"`+operationID+`"}`, func(p *credential.Payload) { p.Read = true })
}

func (b *bankFixture) assertPaymentCount(t *testing.T, operationID string, want int) {
	t.Helper()
	var got int
	if err := b.db.QueryRow(`SELECT COUNT(*) FROM payments WHERE operation = $1`, operationID).Scan(&got); err != nil || got != want {
		t.Errorf("operation %s: got %d payments (error %v), want %d", operationID, got, err, want)
	}
}

func assertContains(t *testing.T, got string, substrings ...string) {
	t.Helper()
	for _, substring := range substrings {
		if !strings.Contains(got, substring) {
			t.Errorf("got %s, want substring %q", got, substring)
		}
	}
}
