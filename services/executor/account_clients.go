package executor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"writ/events"
	"writ/services/executor/upstream"
)

const (
	// defaultMaxAccountClients is the default of max_instances for an upstream with the auth mode per_subject.
	defaultMaxAccountClients = 1024
	// A client is closed after it has been idle this long. One whose session may hold state has the longer timeout, unless the limit
	// is reached.
	statelessClientTimeout = 10 * time.Minute
	statefulClientTimeout  = 24 * time.Hour
	clientReapInterval     = time.Minute
)

// accountKey identifies one subject's connected account at an upstream.
type accountKey struct{ tenant, subject, accountID string }

// accountClients holds a separate MCP client for each account at one upstream, so that no connection, session, cookie or tool list
// passes from one account to another.
type accountClients struct {
	newClient func(accountKey) Upstream
	// isConnected reports whether the subject still has the login.
	isConnected func(accountKey) bool
	limit       int

	mu sync.Mutex
	// clientsByKey is nil after closeAll.
	clientsByKey map[accountKey]*accountClient
}

// accountClient is the client of one account. accountClients.mu guards its other fields.
type accountClient struct {
	Upstream
	key        accountKey
	userCount  int
	lastUsedAt time.Time
	isStateful bool
}

func (c *accountClient) isIdle(timeout, statefulTimeout time.Duration) bool {
	if c.isStateful {
		timeout = statefulTimeout
	}
	return c.userCount == 0 && time.Since(c.lastUsedAt) >= timeout
}

// startAccountClients returns the clients of s, which use opts with the credential and the scope of their account.
func (e *Executor) startAccountClients(s *server, opts upstream.Options) *accountClients {
	clients := &accountClients{limit: cmp.Or(s.cfg.MaxInstances, defaultMaxAccountClients), clientsByKey: map[accountKey]*accountClient{}}
	clients.newClient = func(key accountKey) Upstream {
		accountOpts := opts
		accountOpts.GetAuthorization = func(ctx context.Context) (string, error) { return e.getAccountAuthorization(ctx, s, key) }
		accountOpts.OnNotification = func(scope upstream.Scope, method string, params []byte) {
			scope.Tenant, scope.Subject = key.tenant, key.subject // A server without sessions has the zero scope, which means all callers.
			opts.OnNotification(scope, method, params)
		}
		return e.NewUpstream(s.name, s.cfg, accountOpts)
	}
	clients.isConnected = func(key accountKey) bool {
		accountID, err := e.Accounts.FindAccountID(s.ctx, key.tenant, key.subject, s.name)
		return err != nil || accountID == key.accountID
	}
	go func() {
		for events.Sleep(s.ctx, clientReapInterval) {
			clients.reapClients()
		}
	}()
	return clients
}

// sendRequest sends request with the client of key. isStateful reports that it may leave state in its session.
func (a *accountClients) sendRequest(ctx context.Context, key accountKey, request upstream.Request, isStateful bool) upstream.Response {
	client, err := a.acquireClient(key)
	if err != nil {
		return upstream.Response{Outcome: upstream.NotSent, Detail: err.Error()}
	}
	defer func() {
		a.mu.Lock()
		defer a.mu.Unlock()
		client.userCount--
		client.lastUsedAt, client.isStateful = time.Now(), client.isStateful || isStateful
	}()
	return client.Do(ctx, request)
}

func (a *accountClients) acquireClient(key accountKey) (*accountClient, error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	client := a.clientsByKey[key]
	if client == nil {
		if a.clientsByKey == nil {
			return nil, errors.New("the upstream has been closed by a reload or a shutdown")
		}
		if len(a.clientsByKey) >= a.limit && !a.evictClient() {
			return nil, fmt.Errorf("this server has reached its limit of %d accounts in use; try again later, or ask the operator to raise `max_instances`", a.limit)
		}
		client = &accountClient{Upstream: a.newClient(key), key: key}
		a.clientsByKey[key] = client
	}
	client.userCount++
	return client, nil
}

// evictClient closes the least recently used client that is evictable, and reports whether there was one. The caller holds a.mu.
func (a *accountClients) evictClient() bool {
	var oldest *accountClient
	for _, client := range a.clientsByKey {
		if client.isIdle(0, statelessClientTimeout) && (oldest == nil || client.lastUsedAt.Before(oldest.lastUsedAt)) {
			oldest = client
		}
	}
	if oldest != nil {
		delete(a.clientsByKey, oldest.key)
		go oldest.Close()
	}
	return oldest != nil
}

func (a *accountClients) listClients() []*accountClient {
	a.mu.Lock()
	defer a.mu.Unlock()
	return slices.Collect(maps.Values(a.clientsByKey))
}

// reapClients closes the idle clients, and those whose login has ended.
func (a *accountClients) reapClients() {
	for _, client := range a.listClients() {
		isConnected := a.isConnected(client.key)
		a.mu.Lock()
		if a.clientsByKey[client.key] == client && (client.isIdle(statelessClientTimeout, statefulClientTimeout) || !isConnected && client.isIdle(0, 0)) {
			delete(a.clientsByKey, client.key)
			go client.Close()
		}
		a.mu.Unlock()
	}
}

func (a *accountClients) closeAll() {
	a.mu.Lock()
	clientsByKey := a.clientsByKey
	a.clientsByKey = nil
	a.mu.Unlock()
	var closers sync.WaitGroup
	for _, client := range clientsByKey {
		closers.Go(client.Close)
	}
	closers.Wait()
}
