package console

import (
	"bytes"
	"embed"
	"errors"
	"html/template"
	"net/http"
	"strings"
	"sync"

	"writ/events"
	"writ/services/console/render"
)

//go:embed templates assets
var embeddedFiles embed.FS

// contentSecurityPolicy restricts a page to writ's own assets, and forbids scripts to convert strings to markup.
const contentSecurityPolicy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
	"form-action 'self'; base-uri 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'"

var loadTemplates = sync.OnceValue(func() *template.Template {
	return template.Must(template.New("").Funcs(template.FuncMap{
		"describeApprovers":    render.DescribeApprovers,
		"describeCompensation": render.DescribeCompensation,
		"describeKind":         render.DescribeKind,
		"describePause":        render.DescribePause,
		"describeToolKind":     render.DescribeToolKind,
		"describeToolStatus":   render.DescribeToolStatus,
		"describeVoidVotes":    render.DescribeVoidVotes,
		"formatAmounts":        render.FormatAmounts,
		"formatCount":          render.FormatCount,
		"formatNumber":         render.FormatNumber[int],
		"formatRelativeTime":   func(t events.Time) string { return render.FormatRelativeTime(t, events.Now()) },
		"formatRule":           events.FormatRule,
		"formatState":          render.FormatIdentifier[events.State],
		"getCallerGoneNotice":  func() string { return render.CallerGoneNotice },
		"getRestoreNotice":     func() string { return render.RestoreNotice },
		"join":                 strings.Join, "split": strings.Split,
		"listDelegationChain":  render.ListDelegationChain,
		"listVoters":           render.ListVoters,
		"markInvisible":        markInvisible,
		"selectOutcomeTone":    render.SelectOutcomeTone,
		"selectTone":           render.SelectTone,
		"summarizeDescription": render.SummarizeDescription,
	}).ParseFS(embeddedFiles, "templates/*.html"))
})

// layoutView is the data of the layout template that wraps every page.
type layoutView struct {
	Title string
	// Section is the name of the current navigation link.
	Section   string
	Principal *events.Principal
	Content   template.HTML
	Notice    *pageNotice
	// HasAccounts reports that the principal can connect an account at some upstream.
	HasAccounts bool
}

// navigationLink is one link in a navigation bar or tab list.
type navigationLink struct {
	Name, URL string
	IsCurrent bool
}

// ListNavigationLinks returns links to the pages that the principal may use.
func (v layoutView) ListNavigationLinks() (links []navigationLink) {
	isAuditor, isOperator := v.Principal.HasRole(events.RoleAuditor), v.Principal.IsOperator()
	for _, l := range []struct {
		name, url string
		isVisible bool
	}{
		{"Inbox", "/", !isAuditor}, {"Grants", "/grants", !isAuditor}, {"Tools", "/tools", !isAuditor},
		{"Accounts", "/accounts", v.HasAccounts},
		{"Hosts", "/hosts", !isAuditor},
		{"Passkeys", passkeysPath, !isAuditor},
		{"Audit", "/audit", true}, {"Overview", "/overview", isAuditor || isOperator},
	} {
		if l.isVisible {
			links = append(links, navigationLink{l.name, l.url, l.name == v.Section})
		}
	}
	return links
}

func (c *Console) registerPages() {
	registerPage(c, "/{$}", "Inbox", "inbox", c.buildInboxView)
	registerPage(c, "/operations/{id}", "Operation", "operation", c.buildOperationView)
	registerPage(c, "/operations/{id}/covered", "Covered calls", "covered", c.buildCoveredView)
	registerPage(c, "/operations/{id}/editor", "Edit", "editor", c.buildEditorView)
	registerPage(c, "/progress", "Progress", "progress", c.buildProgressView)
	registerPage(c, "/grants", "Grants", "grants", c.buildGrantsView)
	registerPage(c, "/tools", "Tools", "tools", c.buildToolsView)
	registerPage(c, "/audit", "Audit", "audit", c.buildAuditView)
	registerPage(c, "/overview", "Overview", "overview", c.buildOverviewView)
	c.mux.HandleFunc("GET "+signInPath, func(w http.ResponseWriter, r *http.Request) { c.serveSignInPage(w, r, http.StatusOK) })
	c.mux.HandleFunc("GET /assets/{name}", func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Security-Policy", contentSecurityPolicy)
		http.ServeFileFS(w, r, embeddedFiles, "assets/"+r.PathValue("name"))
	})
}

func (c *Console) serveSignInPage(w http.ResponseWriter, r *http.Request, status int) {
	renderTemplate(c, w, r, status, layoutView{Title: "Sign in"}, "sign-in", c.Identity.ListSignInIssuers())
}

// pageRedirect is the error with which a page sends the user to another path.
type pageRedirect struct{ path string }

func (r *pageRedirect) Error() string { return "the page redirects to " + r.path }

// isMissingPage reports whether r is a browser's request for a page that does not exist.
func (c *Console) isMissingPage(r *http.Request) bool {
	if r.Method != http.MethodGet || r.Header.Get(sessionKeyHeader) == "" && !strings.Contains(r.Header.Get("Accept"), "text/html") {
		return false
	}
	_, pattern := c.mux.Handler(r)
	return pattern == ""
}

func (c *Console) serveMissingPage(w http.ResponseWriter, r *http.Request) {
	principal, err := c.findSessionPrincipal(r)
	layout := layoutView{Title: "Not found", Principal: principal}
	if principal == nil && err == nil && r.Header.Get(sessionKeyHeader) == "" {
		renderTemplate(c, w, r, http.StatusNotFound, layout, "shell", emptyBody{})
		return
	}
	renderTemplate(c, w, r, http.StatusNotFound, layout, "refusal", events.Refusal{Code: events.NotFound, Detail: "There is no page at this address."})
}

// registerPage serves the template name with the view that buildView returns. A request without a session key gets an empty shell
// page, whose script repeats the request with the key.
func registerPage[In, View any](c *Console, path, title, name string, buildView func(*request, *In) (*View, error)) {
	c.mux.HandleFunc("GET "+path, func(w http.ResponseWriter, r *http.Request) {
		principal, err := c.findSessionPrincipal(r)
		if principal == nil && err == nil && r.Header.Get(sessionKeyHeader) == "" {
			renderTemplate(c, w, r, http.StatusOK, layoutView{Title: title}, "shell", emptyBody{})
			return
		}
		var view *View
		layout := layoutView{Title: title, Section: title, Principal: principal, HasAccounts: c.hasAccountsPage(principal)}
		if err == nil && principal != nil {
			req := &request{Request: r, w: w, principal: principal}
			defer func() { req.responseMemory.Release() }()
			view, layout.Notice, err = buildPageView(req, buildView)
		}
		if redirect, ok := errors.AsType[*pageRedirect](err); ok {
			http.Redirect(w, r, redirect.path, http.StatusSeeOther)
		} else if layout.Notice != nil {
			renderTemplate(c, w, r, http.StatusBadRequest, layout, name, view)
		} else if err == nil && principal != nil {
			renderTemplate(c, w, r, http.StatusOK, layout, name, view)
		} else if err == nil {
			c.serveSignInPage(w, r, http.StatusUnauthorized)
		} else if refusal, status := c.convertError(r, err); status == http.StatusUnauthorized {
			c.serveSignInPage(w, r, status)
		} else {
			renderTemplate(c, w, r, status, layout, "refusal", refusal)
		}
	})
}

func renderTemplate[View any](c *Console, w http.ResponseWriter, r *http.Request, status int, layout layoutView, name string, view View) {
	var content, document bytes.Buffer
	err := loadTemplates().ExecuteTemplate(&content, name, view)
	if layout.Content = template.HTML(content.String()); err == nil {
		err = loadTemplates().ExecuteTemplate(&document, "layout", layout)
	}
	if err != nil {
		c.writeError(w, r, err)
		return
	}
	h := w.Header()
	h.Set("Content-Type", "text/html; charset=utf-8")
	h.Set("Content-Security-Policy", contentSecurityPolicy)
	h.Set("Cross-Origin-Opener-Policy", "same-origin")
	h.Set("Referrer-Policy", "same-origin")
	w.WriteHeader(status)
	// Escape any invisible characters that a template did not pass through markInvisible.
	_, _ = w.Write([]byte(escapeLines(document.String()))) // a write error means that the client has disconnected
}
