package gateway

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/yosida95/uritemplate/v3"

	"writ/events"
	"writ/events/mcpwire"
	"writ/services/decide/catalog"
	"writ/services/ingress"
)

const (
	// maxCacheEntries limits each of the gateway's caches.
	maxCacheEntries = 1024
	// nameIndexTTL is the age at which a nameIndex is refreshed in the background.
	nameIndexTTL = 30 * time.Second
	// maxIndexedPages limits the pages of one list that a nameIndex covers.
	maxIndexedPages = 20
)

// The results of nameIndex.rankMatch, from the weakest to the strongest.
const (
	noMatch = iota
	schemeMatch
	templateMatch
	exactMatch
)

// nameIndex holds the prompt names or resource URIs that one upstream lists for one caller.
type nameIndex struct {
	fetchedAt time.Time
	names     map[string]bool
	schemes   map[string]bool
	templates []*uritemplate.Template
	// isPartial is true if the upstream did not respond, so that any name may belong to it.
	isPartial bool
}

type upstreamKey struct{ tenant, subject, clientID, grantID, upstream, listMethod string }

// rankMatch returns how closely name matches the index: exactly, by a URI template, only by its scheme, or not at all.
func (index *nameIndex) rankMatch(name string) int {
	scheme, _, _ := strings.Cut(name, ":")
	switch {
	case index.names[name]:
		return exactMatch
	case slices.ContainsFunc(index.templates, func(template *uritemplate.Template) bool { return template.Regexp().MatchString(name) }):
		return templateMatch
	case index.schemes[scheme]:
		return schemeMatch
	}
	return noMatch
}

func (index *nameIndex) addItem(listMethod string, item mcpwire.Object) {
	name := item.GetString("name")
	if listMethod != methodListPrompts {
		name = item.GetString("uri") + item.GetString("uriTemplate")
		scheme, _, _ := strings.Cut(name, ":")
		index.schemes[scheme] = true
	}
	index.names[name] = true
	if listMethod == mcpwire.ListSkills {
		index.addSkillFiles(item)
	}
	if listMethod == methodListTemplates && len(name) <= 1024 {
		if template, err := uritemplate.New(name); err == nil {
			index.templates = append(index.templates, template)
		}
	}
}

// addSkillFiles adds the files of skill, and the directories from each file up to the skill's own. A server need not list them as
// resources.
func (index *nameIndex) addSkillFiles(skill mcpwire.Object) {
	root := strings.TrimSuffix(skill.GetString("uri"), "/SKILL.md")
	index.names[root] = true
	for _, file := range mcpwire.SplitArray(skill.Get("resources")) {
		for uri := mcpwire.Split(file).GetString("uri"); strings.HasPrefix(uri, root+"/") && !index.names[uri]; {
			index.names[uri], uri = true, uri[:strings.LastIndexByte(uri, '/')]
		}
	}
}

// loadNameIndex returns the index of source's listMethods. It uses a cached index that was fetched after notBefore.
func (g *Gateway) loadNameIndex(ctx context.Context, principal *events.Principal, source *catalog.Tool, listMethods []string, notBefore time.Time) *nameIndex {
	key := upstreamKey{principal.Tenant, principal.Subject, principal.ClientID, principal.GrantID, source.Upstream, listMethods[0]}
	if index, ok := g.nameIndexes.Get(key); ok && index.fetchedAt.After(notBefore) {
		if time.Since(index.fetchedAt) > nameIndexTTL { // The refresh runs in the background, so that a slow upstream does not delay reads from another.
			renewed := *index
			renewed.fetchedAt = time.Now()
			g.nameIndexes.Add(key, &renewed)
			go g.loadNameIndex(g.streamsCtx, principal, source, listMethods, renewed.fetchedAt)
		}
		return index
	}
	index := &nameIndex{names: map[string]bool{}, schemes: map[string]bool{}}
	for _, listMethod := range listMethods {
		if listMethod == mcpwire.ListSkills && !g.servesMethod(ctx, principal, source.Upstream, listMethod) {
			continue
		}
		var page listPage
		for pageCount := 0; pageCount == 0 && !index.isPartial || page.nextCursor != nil && pageCount < maxIndexedPages; pageCount++ {
			page = upstreamCaller(g.callOptionalUpstream).fetchPage(ctx, principal, source, listMethod, page.nextCursor)
			for _, item := range page.items {
				index.addItem(listMethod, mcpwire.Split(item))
			}
			index.isPartial = page.failedOp != nil && isUnresponsive(page.failedOp)
		}
	}
	if cached, ok := g.nameIndexes.Get(key); ok && index.isPartial {
		*index = *cached // An unresponsive upstream retains the names that it listed before.
	}
	if index.fetchedAt = time.Now(); ctx.Err() == nil {
		g.nameIndexes.Add(key, index)
	}
	return index
}

// resolveUpstream returns the catalog entry of the upstream that serves method for the prompt or resource URI name. If there are several
// candidates, it consults their lists, because trying each in turn would reveal one upstream's URIs to another.
func (g *Gateway) resolveUpstream(ctx context.Context, principal *events.Principal, method, name string) (*catalog.Tool, error) {
	listMethods, kind, isPrompt := []string{methodListResources, methodListTemplates, mcpwire.ListSkills}, "resource", method == mcpwire.GetPrompt
	if isPrompt {
		listMethods, kind = []string{methodListPrompts}, "prompt"
	}
	sources, err := g.listSources(ctx, principal, method)
	if err != nil {
		return nil, err
	}
	sources = slices.DeleteFunc(sources, func(source *catalog.Tool) bool {
		return isPrompt && !strings.HasPrefix(name, source.UpstreamPolicy.Prefix)
	})
	if len(sources) > 1 && !isPrompt && strings.HasPrefix(name, "ui://") {
		if appSources := g.selectAppSources(ctx, principal, sources, name); len(appSources) > 0 {
			sources = appSources
		}
	}
	if now := time.Now(); len(sources) > 1 {
		bestMatches, isUncertain := g.findBestMatches(ctx, principal, sources, listMethods, name, time.Time{})
		if len(bestMatches) != 1 || isUncertain {
			bestMatches, isUncertain = g.findBestMatches(ctx, principal, sources, listMethods, name, now)
		}
		if isUncertain {
			return nil, &events.Refusal{Code: events.UpstreamUnavailable, Detail: "an upstream that may offer the " + kind + " does not respond"}
		}
		sources = bestMatches
	}
	switch {
	case len(sources) == 1:
		return sources[0], nil
	case len(sources) == 0:
		return nil, &events.Refusal{Code: events.NotFound, Detail: "no server offers that " + kind}
	}
	remedy := "use a token that reaches only one of them"
	if isPrompt {
		remedy = "the operator must give one of them a prefix"
	}
	detail := fmt.Sprintf("the %s matches the lists of %s and of %s equally well; %s", kind, sources[0].Upstream, sources[1].Upstream, remedy)
	return nil, &events.Refusal{Code: events.InvalidRequest, Detail: detail}
}

// findBestMatches returns the sources whose lists match name most closely. isUncertain is true if an unresponsive source could
// match as closely.
func (g *Gateway) findBestMatches(
	ctx context.Context, principal *events.Principal, sources []*catalog.Tool, listMethods []string, name string, notBefore time.Time,
) (bestMatches []*catalog.Tool, isUncertain bool) {
	indexes, ranks := make([]*nameIndex, len(sources)), make([]int, len(sources))
	var wg sync.WaitGroup
	for i, source := range sources {
		wg.Go(func() {
			indexes[i] = g.loadNameIndex(ctx, principal, source, listMethods, notBefore)
			ranks[i] = indexes[i].rankMatch(name)
		})
	}
	wg.Wait()
	bestRank := max(slices.Max(ranks), schemeMatch)
	for i, source := range sources {
		if ranks[i] == bestRank {
			bestMatches = append(bestMatches, source)
		}
		isUncertain = isUncertain || bestRank == schemeMatch && indexes[i].isPartial
	}
	return bestMatches, isUncertain
}

// handleRoutedMethod serves the methods that name one prompt, resource or skill.
func (g *Gateway) handleRoutedMethod(ctx context.Context, req *request) {
	tools, err := g.Ingress.Policy.LoadCatalog(ctx)
	if err != nil {
		g.respondWithRefusal(req, err)
		return
	}
	params := slices.Clone(req.params).Without("_meta", "inputResponses", "requestState")
	c := g.newCall(req, tools)
	c.args, c.isRead = params.Encode(), true
	c.startTrace("")
	defer c.span.End()
	ref, isPrompt := params, req.Method == mcpwire.GetPrompt
	if req.Method == methodComplete {
		ref = params.GetObject("ref")
		isPrompt = ref.GetString("type") == "ref/prompt"
	}
	field := "uri"
	if isPrompt {
		field = "name"
	}
	if ref.GetString(field) == "" {
		req.rejectParams(field + " must be a non-empty string")
		return
	}
	method := req.Method
	if method == methodComplete {
		method = map[bool]string{false: mcpwire.ReadResource, true: mcpwire.GetPrompt}[isPrompt]
	}
	c.serveCall(ctx, func() (*ingress.OperationView, error) {
		source, err := g.resolveUpstream(ctx, req.principal, method, ref.GetString(field))
		if err != nil {
			return nil, err
		}
		if prefix := source.UpstreamPolicy.Prefix; isPrompt && prefix != "" {
			ref = ref.With(field, mcpwire.Quote(strings.TrimPrefix(ref.GetString(field), prefix)))
			if req.Method == methodComplete {
				ref = params.With("ref", ref.Encode())
			}
			params = ref
		}
		return c.submitRequest(ctx, &ingress.Request{Tool: req.Method, Args: params.Encode(), Upstream: source.Upstream})
	})
}
