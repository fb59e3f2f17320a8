package bus_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"

	"writ/bus"
	"writ/bus/bustest"
	"writ/events"
	"writ/simulation/testutil"
)

// echoServer is a bus that accepts the token "secret-<subject>[ padding]", and responds
// to each request with the sender's subject, the verb and the request's data.
type echoServer struct {
	*bustest.Storage
	requests chan bus.Request
}

func verifyTestToken(_ context.Context, token string) (*events.Principal, error) {
	subject, ok := strings.CutPrefix(strings.Fields(token)[0], "secret-")
	if !ok {
		return nil, fmt.Errorf("invalid token %s", token) // includes the token, to check that it is never logged
	}
	principal := &events.Principal{Subject: subject}
	if ttl, ok := map[string]time.Duration{"expiring": 3 * time.Second, "expired": -time.Second}[subject]; ok {
		principal.Expires = events.Now().Add(ttl)
	}
	return principal, nil
}

func startEchoServer(t *testing.T) *echoServer {
	dir := t.TempDir()
	logFile, err := os.Create(filepath.Join(dir, "messages"))
	testutil.RequireNoError(t, err)
	t.Cleanup(func() { testutil.RequireNoError(t, logFile.Close()) })
	logger := slog.New(slog.NewTextHandler(logFile, &slog.HandlerOptions{Level: slog.LevelDebug}))
	s := &echoServer{bustest.StartStorage(t, bus.Options{Dir: dir, Logger: logger, Verify: verifyTestToken}), make(chan bus.Request, 64)}
	_, err = s.ServeCallers([]string{"echo", "op.get"}, func(r bus.Request) {
		s.requests <- r
		if err := r.Respond(append([]byte(r.Principal.Subject+" "+r.Verb+" "), r.Data...)); err != nil {
			t.Error(err)
		}
	})
	testutil.RequireNoError(t, err)
	return s
}

// callerConn is a caller's connection, made with the plain NATS client.
type callerConn struct {
	*nats.Conn
	callerID    string
	asyncErrors chan error
}

func (s *echoServer) connectCaller(t *testing.T, token string, credentials ...nats.Option) *callerConn {
	c := &callerConn{callerID: bus.CallerID(token), asyncErrors: make(chan error, 64)}
	if credentials == nil {
		credentials = []nats.Option{nats.Token(token)}
	}
	var err error
	c.Conn, err = nats.Connect(s.URL(), append(credentials, nats.CustomInboxPrefix("writ.inbox."+c.callerID), nats.NoReconnect(), nats.Timeout(testutil.WaitTimeout),
		nats.ErrorHandler(func(_ *nats.Conn, _ *nats.Subscription, err error) { c.asyncErrors <- err }))...)
	testutil.RequireNoError(t, err)
	t.Cleanup(c.Close)
	return c
}

func (c *callerConn) sendRequest(t *testing.T, verb, text string) string {
	t.Helper()
	msg, err := c.Request("writ.v1."+c.callerID+"."+verb, []byte(text), testutil.WaitTimeout)
	testutil.RequireNoError(t, err)
	return string(msg.Data)
}

func TestRequestPrincipalMatchesToken(t *testing.T) {
	server := startEchoServer(t)
	longToken := "secret-kim " + strings.Repeat("x", 12<<10)
	for subject, conn := range map[string]*callerConn{
		"dana": server.connectCaller(t, "secret-dana"),
		"lee":  server.connectCaller(t, "secret-lee", nats.UserInfo("dana", "secret-lee")),
		"kim":  server.connectCaller(t, longToken),
	} {
		server.ClearPrincipalCache()
		if got, want := conn.sendRequest(t, "op.get", "1"), subject+" op.get 1"; got != want {
			t.Errorf("got response %q, want %q", got, want)
		}
	}
}

func TestRequestCarriesMaximumArguments(t *testing.T) {
	data := strings.Repeat("x", 16<<20+4096)
	if got, want := startEchoServer(t).connectCaller(t, "secret-dana").sendRequest(t, "echo", data), "dana echo "+data; got != want {
		t.Errorf("got a response of %d bytes, want the echo of %d bytes", len(got), len(want))
	}
}

func TestCallerIDIsTruncatedSHA256(t *testing.T) {
	if got, want := bus.CallerID("abc"), "ba7816bf8f01cfea414140de5dae2223"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestRespondAllowsMultipleResponses(t *testing.T) {
	server := startEchoServer(t)
	dana := server.connectCaller(t, "secret-dana")
	inbox, err := dana.SubscribeSync(dana.NewInbox())
	testutil.RequireNoError(t, err)
	testutil.RequireNoError(t, dana.PublishRequest("writ.v1."+dana.callerID+".echo", inbox.Subject, nil))
	request := bustest.Receive(t, server.requests)
	for _, want := range []string{"dana echo ", "more"} {
		if msg, err := inbox.NextMsg(testutil.WaitTimeout); err != nil || string(msg.Data) != want {
			t.Fatalf("got %v, %v; want %q", msg, err, want)
		}
		testutil.RequireNoError(t, request.Respond([]byte("more")))
	}
}

func TestConnectRequiresValidToken(t *testing.T) {
	server := startEchoServer(t)
	serviceUser := server.Conn().Opts.Nkey
	for name, credential := range map[string]nats.Option{
		"no credential":                   nats.Name("anonymous"),
		"invalid token":                   nats.Token("wrong-secret-dana"),
		"expired token":                   nats.Token("secret-expired"),
		"token as user name":              nats.UserInfo("secret-dana", ""),
		"service user with invalid token": nats.UserInfo(serviceUser, "wrong-secret-dana"),
		"service key with bad signature":  nats.Nkey(serviceUser, func([]byte) ([]byte, error) { return make([]byte, 64), nil }),
	} {
		if conn, err := nats.Connect(server.URL(), credential, nats.Timeout(testutil.WaitTimeout)); !errors.Is(err, nats.ErrAuthorization) {
			conn.Close()
			t.Errorf("%s: got %v, want %v", name, err, nats.ErrAuthorization)
		}
	}
	server.connectCaller(t, "secret-dana").sendRequest(t, "echo", "")
	testutil.RequireNoError(t, server.Close())
	if paths := bustest.FindFilesContaining(t, server.DataDir().Path(), []byte("secret-")); len(paths) > 0 {
		t.Errorf("got a token in %v, want it in no file", paths)
	}
}

func TestCallerIsConfinedToOwnSubjects(t *testing.T) {
	server := startEchoServer(t)
	log := server.OpenLog(t)
	dana, lee := server.connectCaller(t, "secret-dana"), server.connectCaller(t, "secret-lee")
	ownSubject, ownInbox := "writ.v1."+dana.callerID+".echo", "writ.inbox."+dana.callerID
	otherSubject, otherInbox := "writ.v1."+lee.callerID+".echo", "writ.inbox."+lee.callerID
	requireViolation := func(subject string, err error) {
		t.Helper()
		testutil.RequireNoError(t, err)
		if err := bustest.Receive(t, dana.asyncErrors); !errors.Is(err, nats.ErrPermissionViolation) || !strings.Contains(err.Error(), subject) {
			t.Fatalf("got %v, want a permission violation for %s", err, subject)
		}
	}
	for _, subject := range []string{
		otherSubject, "writ.v1.*.echo", otherInbox + ".1", "writ.log.0", "writ.principal." + dana.callerID,
		"$JS.API.STREAM.INFO.WRIT_LOG_0", "$JS.API.DIRECT.GET.WRIT_LOG_0", "$SYS.REQ.USER.AUTH",
	} {
		requireViolation(subject, dana.PublishRequest(subject, dana.NewInbox(), nil))
	}
	for _, subject := range []string{">", "writ.inbox.*.>", otherInbox + ".>", ownSubject, "writ.live.0", "$SYS.REQ.USER.AUTH"} {
		_, err := dana.QueueSubscribeSync(subject, "writ")
		requireViolation(subject, err)
	}

	for _, replySubject := range []string{
		"writ.log.0", otherSubject, otherInbox + ".1", ownInbox, ownInbox + "0.1",
		ownInbox + ".>", ownInbox + "." + strings.Repeat("x", 30<<10), "_INBOX.1",
	} {
		testutil.RequireNoError(t, dana.PublishRequest(ownSubject, replySubject, []byte(replySubject)))
	}
	testutil.RequireNoError(t, dana.Publish(ownSubject, nil))
	// Requests are handled in order, so this one shows that the earlier ones were dropped.
	dana.sendRequest(t, "echo", "valid")
	if first := bustest.Receive(t, server.requests); string(first.Data) != "valid" {
		t.Errorf("got a request with reply subject %.80q, want it dropped", first.Data)
	}
	if head, err := log.ReadHead(t.Context()); err != nil || head.Seq != 0 {
		t.Errorf("ReadHead: got entry %d, %v; want an empty log", head.Seq, err)
	}
}

func TestConnectionClosesWhenTokenExpires(t *testing.T) {
	t.Parallel()
	conn := startEchoServer(t).connectCaller(t, "secret-expiring")
	if err := bustest.Receive(t, conn.asyncErrors); !errors.Is(err, nats.ErrAuthExpired) {
		t.Fatalf("got %v, want %v", err, nats.ErrAuthExpired)
	}
	testutil.WaitUntil(t, "the connection to close", conn.IsClosed)
}
