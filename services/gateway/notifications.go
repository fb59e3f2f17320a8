package gateway

import (
	"context"
	"crypto/sha256"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	"writ/bus/retry"
	"writ/bus/transport"
	"writ/events"
	"writ/events/mcpwire"
	"writ/services/decide/catalog"
)

const (
	maxStreams              = 16384
	maxStreamsPerSubject    = 256
	maxSubscriptions        = 256
	maxSubscriptionURIBytes = 4096
	keepAliveInterval       = 20 * time.Second
)

// resubscribePolicy spaces the attempts to restore a subscription at an unresponsive upstream.
var resubscribePolicy = retry.Policy{InitialDelay: time.Second, MaxDelay: 10 * time.Minute}

var listChangedMethods = []string{mcpwire.ToolsChanged, mcpwire.PromptsChanged, mcpwire.ResourcesChanged}

// notificationFilter selects the notifications that a client gets outside its requests.
type notificationFilter struct {
	// listMethods holds the methods of the list-changed notifications that the client gets.
	listMethods []string

	mu sync.Mutex
	// upstreamsByURI holds the upstream of each resource that the client is subscribed to.
	upstreamsByURI map[string]string
}

func newNotificationFilter(listMethods []string) *notificationFilter {
	return &notificationFilter{listMethods: listMethods, upstreamsByURI: map[string]string{}}
}

type subjectKey struct{ tenant, subject string }

// subscribers holds the channels of the open notification streams.
type subscribers struct {
	mu               sync.Mutex
	streamCount      int
	streamsBySubject map[subjectKey]map[chan *transport.Notification]bool
}

// addStream registers a stream of principal's subject. It returns an error if that would exceed a limit on open streams.
func (s *subscribers) addStream(principal *events.Principal) (notifications chan *transport.Notification, removeStream func(), err error) {
	key := subjectKey{principal.Tenant, principal.Subject}
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.streamsBySubject[key]) >= maxStreamsPerSubject {
		return nil, nil, fmt.Errorf("too many streams are open for this subject (limit %d); close one first", maxStreamsPerSubject)
	}
	if s.streamCount >= maxStreams {
		return nil, nil, fmt.Errorf("too many streams are open on this node (limit %d); try again later", maxStreams)
	}
	if s.streamsBySubject == nil {
		s.streamsBySubject = map[subjectKey]map[chan *transport.Notification]bool{}
	}
	if s.streamsBySubject[key] == nil {
		s.streamsBySubject[key] = map[chan *transport.Notification]bool{}
	}
	notifications = make(chan *transport.Notification, 128)
	s.streamsBySubject[key][notifications] = true
	s.streamCount++
	return notifications, func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.streamCount--
		if delete(s.streamsBySubject[key], notifications); len(s.streamsBySubject[key]) == 0 {
			delete(s.streamsBySubject, key)
		}
	}, nil
}

// broadcastNotification sends notification, without blocking, to the streams of its subject. A notification of a shared upstream has no
// subject, and goes to all streams.
func (s *subscribers) broadcastNotification(notification *transport.Notification) {
	s.mu.Lock()
	defer s.mu.Unlock()
	recipients := s.streamsBySubject
	if key := (subjectKey{notification.Tenant, notification.Subject}); key != (subjectKey{}) {
		recipients = map[subjectKey]map[chan *transport.Notification]bool{key: s.streamsBySubject[key]}
	}
	for _, streams := range recipients {
		for notifications := range streams {
			select {
			case notifications <- notification:
			default: // A client that does not read loses its notifications, and delays no other client.
			}
		}
	}
}

// subscribeResource subscribes filter to the resource at uri. The subscription is an operation, so rules and grants apply.
func (g *Gateway) subscribeResource(ctx context.Context, req *request, filter *notificationFilter, uri string) (rpcError []byte) {
	source, err := g.resolveUpstream(ctx, req.principal, mcpwire.ReadResource, uri)
	if err != nil {
		return encodeRefusalError(g.buildErrorView(err, ""))
	}
	if _, rpcError = req.buildMethodResult(g.callUpstream(ctx, req.principal, source.Upstream, mcpwire.Subscribe, mcpwire.NewObject("uri", mcpwire.Quote(uri)))); rpcError != nil {
		return rpcError
	}
	filter.mu.Lock()
	defer filter.mu.Unlock()
	if len(uri) > maxSubscriptionURIBytes {
		return mcpwire.EncodeError(codeRefused, fmt.Sprintf("the URI has %d bytes, and the limit is %d", len(uri), maxSubscriptionURIBytes), nil)
	}
	if len(filter.upstreamsByURI) >= maxSubscriptions && filter.upstreamsByURI[uri] == "" {
		return mcpwire.EncodeError(codeRefused, fmt.Sprintf("there are too many subscriptions (limit %d); unsubscribe from one first", maxSubscriptions), nil)
	}
	filter.upstreamsByURI[uri] = source.Upstream
	return nil
}

// resubscribeResources restores filter's subscriptions at an upstream that has reconnected. It sends an update for each resource,
// which may have changed during the disconnection.
func (g *Gateway) resubscribeResources(ctx context.Context, principal *events.Principal, filter *notificationFilter, upstream string, notifications chan<- *transport.Notification) {
	filter.mu.Lock()
	upstreamsByURI := maps.Clone(filter.upstreamsByURI)
	filter.mu.Unlock()
	for uri, resourceUpstream := range upstreamsByURI {
		if resourceUpstream != upstream {
			continue
		}
		params := mcpwire.NewObject("uri", mcpwire.Quote(uri))
		for backoff := resubscribePolicy.NewBackoff(); isUnresponsive(g.callUpstream(ctx, principal, upstream, mcpwire.Subscribe, params)); {
			if !events.Sleep(ctx, backoff.NextDelay()) {
				return
			}
		}
		select {
		case notifications <- &transport.Notification{Upstream: upstream, Method: mcpwire.ResourceUpdated, Params: params.Encode()}:
		case <-ctx.Done():
			return
		}
	}
}

// handleSubscribe serves the legacy resources/subscribe and resources/unsubscribe. An unsubscribe is not forwarded, because other
// clients may share the upstream's subscription.
func (g *Gateway) handleSubscribe(ctx context.Context, req *request) {
	uri := req.params.GetString("uri")
	switch {
	case req.session == nil:
		req.rejectParams(sessionRequiredMessage)
		return
	case req.Method == mcpwire.Unsubscribe:
		filter := req.session.filter
		filter.mu.Lock()
		delete(filter.upstreamsByURI, uri)
		filter.mu.Unlock()
	default:
		if rpcError := g.subscribeResource(ctx, req, req.session.filter, uri); rpcError != nil {
			req.respondWithError(rpcError)
			return
		}
	}
	req.respondWithResult(nil)
}

// handleListen serves subscriptions/listen. Its acknowledgement omits the subscriptions that were refused.
func (g *Gateway) handleListen(ctx context.Context, req *request) {
	requested, filter := req.params.GetObject("notifications"), newNotificationFilter(nil)
	uris := mcpwire.SplitArray(requested.Get("resourceSubscriptions"))
	switch {
	case requested == nil:
		req.rejectParams("subscriptions/listen requires the object notifications")
		return
	case len(uris) > maxSubscriptions:
		req.rejectParams(fmt.Sprintf("resourceSubscriptions has %d URIs, and the limit is %d", len(uris), maxSubscriptions))
		return
	case !req.acceptsEventStream():
		req.rejectParams("subscriptions/listen requires an Accept header with " + mcpwire.EventStreamType)
		return
	}
	var granted mcpwire.Object
	for _, method := range listChangedMethods {
		if flag := mcpwire.ListChangedFlags[method]; requested.IsTrue(flag) {
			filter.listMethods, granted = append(filter.listMethods, method), granted.With(flag, []byte("true"))
		}
	}
	for _, uri := range uris {
		g.subscribeResource(ctx, req, filter, mcpwire.Unquote(uri))
	}
	if len(filter.upstreamsByURI) > 0 {
		granted = granted.With("resourceSubscriptions", encodeStringArray(slices.Sorted(maps.Keys(filter.upstreamsByURI))))
	}
	subscriptionMeta := mcpwire.NewObject(mcpwire.MetaSubscription, req.ID).Encode()
	firstMessage := mcpwire.Message{Method: mcpwire.Acknowledged, Params: mcpwire.NewObject("notifications", granted.Encode()).With("_meta", subscriptionMeta).Encode()}
	// The stream ends without a result, because a client reopens a broken stream but not a completed one.
	g.streamNotifications(ctx, req, filter, firstMessage, subscriptionMeta)
}

// handleSessionStream serves a legacy session's GET.
func (g *Gateway) handleSessionStream(req *request) {
	ctx, closeStream := context.WithCancel(req.r.Context())
	defer closeStream()
	req.session.replaceStream(closeStream)
	g.streamNotifications(ctx, req, req.session.filter, mcpwire.Message{}, nil)
}

// streamNotifications sends firstMessage and then the notifications that filter selects, until the caller's token expires or the
// stream ends. If subscriptionMeta is not nil, it is the _meta of each notification.
func (g *Gateway) streamNotifications(ctx context.Context, req *request, filter *notificationFilter, firstMessage mcpwire.Message, subscriptionMeta []byte) {
	notifications, removeStream, err := g.subscribers.addStream(req.principal)
	if err != nil {
		req.rejectRequest(http.StatusTooManyRequests, codeRefused, err.Error())
		return
	}
	defer removeStream()
	if req.principal.Expires != 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithDeadline(ctx, req.principal.Expires.Time())
		defer cancel()
	}
	catalogChanged := g.Ingress.Policy.WatchCatalog()
	sentHashes, err := g.hashLists(ctx, req.principal)
	if err != nil {
		req.respond(http.StatusForbidden, mcpwire.NewErrorResponse(req.ID, encodeRefusalError(g.buildErrorView(err, ""))))
		return
	}
	sendNotification := func(method string, params mcpwire.Object) bool {
		if subscriptionMeta != nil {
			params = params.With("_meta", subscriptionMeta)
		}
		return req.streamMessage(mcpwire.Message{Method: method, Params: params.Encode()})
	}
	ticker := time.NewTicker(keepAliveInterval)
	defer ticker.Stop()
	for ok := req.streamMessage(firstMessage); ok; {
		select {
		case <-ctx.Done():
			return
		case <-g.streamsCtx.Done():
			return
		case <-ticker.C:
			ok = req.streamMessage(mcpwire.Message{})
		case notification := <-notifications:
			if notification.Method == transport.MethodReconnected {
				go g.resubscribeResources(ctx, req.principal, filter, notification.Upstream, notifications)
			} else if params, isSelected := g.shouldDeliver(ctx, req, filter, notification); isSelected {
				ok = sendNotification(notification.Method, params)
			}
		case <-catalogChanged:
			catalogChanged = g.Ingress.Policy.WatchCatalog()
			currentHashes, err := g.hashLists(ctx, req.principal)
			for _, method := range filter.listMethods {
				ok = ok && err == nil && (currentHashes[method] == sentHashes[method] || sendNotification(method, nil))
			}
			sentHashes = currentHashes
		}
	}
}

// hashLists returns a hash for each list-changed method. It changes when a catalog change alters that list for principal.
func (g *Gateway) hashLists(ctx context.Context, principal *events.Principal) (map[string]string, error) {
	hashLists := map[string]string{}
	for catalogChanged, listMethod := range map[string]string{mcpwire.ToolsChanged: "", mcpwire.PromptsChanged: methodListPrompts, mcpwire.ResourcesChanged: methodListResources} {
		var tools []*catalog.Tool
		var err error
		if listMethod == "" {
			tools, err = g.Ingress.ListTools(ctx, principal)
		} else {
			tools, err = g.listSources(ctx, principal, listMethod)
		}
		if err != nil {
			return nil, err
		}
		hash := sha256.New()
		for _, tool := range tools {
			hash.Write([]byte(tool.Upstream + "\n" + tool.UpstreamPolicy.Prefix + "\n" + tool.Name + "\n" + tool.Revision + "\n"))
		}
		hashLists[catalogChanged] = string(hash.Sum(nil))
	}
	return hashLists, nil
}

// shouldDeliver reports whether filter selects notification and the client may currently receive it, and returns the params to
// send.
func (g *Gateway) shouldDeliver(ctx context.Context, req *request, filter *notificationFilter, notification *transport.Notification) (params mcpwire.Object, ok bool) {
	if notification.ClientID != "" && notification.ClientID != req.principal.ClientID {
		return nil, false
	}
	var listable []*catalog.Tool
	switch notification.Method {
	case mcpwire.ResourceUpdated:
		uri := mcpwire.Split(notification.Params).GetString("uri")
		filter.mu.Lock()
		ok = filter.upstreamsByURI[uri] == notification.Upstream
		filter.mu.Unlock()
		if params = mcpwire.NewObject("uri", mcpwire.Quote(uri)); ok {
			listable, _ = g.Ingress.ListMethods(ctx, req.principal, mcpwire.Subscribe)
		}
	case mcpwire.Log:
		// A shared upstream's log messages may concern any subject, and a delegated token has less access than its subject.
		if params = mcpwire.Split(notification.Params); req.session != nil && notification.Subject != "" && !req.principal.Delegated && meetsLogLevel(req.session.logLevel(), notification.Params) {
			listable, _ = g.Ingress.ListTools(ctx, req.principal)
		}
	case mcpwire.ToolsChanged:
		if slices.Contains(filter.listMethods, notification.Method) {
			listable, _ = g.Ingress.ListTools(ctx, req.principal)
		}
	case mcpwire.PromptsChanged, mcpwire.ResourcesChanged:
		if slices.Contains(filter.listMethods, notification.Method) {
			listable, _ = g.Ingress.ListMethods(ctx, req.principal, strings.Split(notification.Method, "/")[1]+"/list")
		}
	}
	return params, slices.ContainsFunc(listable, func(tool *catalog.Tool) bool { return tool.Upstream == notification.Upstream })
}
