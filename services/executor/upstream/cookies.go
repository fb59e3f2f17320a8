package upstream

import (
	"net/http"
	"net/http/cookiejar"

	lru "github.com/hashicorp/golang-lru/v2"
)

// maxCookieJars limits the subjects whose cookies one shared link retains. The least recently used jar is dropped.
const maxCookieJars = 4096

func newCookieJar() *cookiejar.Jar {
	jar, _ := cookiejar.New(nil) // It never fails. No public suffix list is needed, because a jar is used with one origin.
	return jar
}

// cookieJars holds the cookies of one httpLink. A cookie that is set in the response to a subject's call is never sent for another
// subject.
type cookieJars struct {
	// linkJar holds the cookies of writ's own requests, and all cookies of a session that belongs to one subject.
	linkJar *cookiejar.Jar
	// sessionJars is used if the link is a session that subjects share. sessionlessJars is used if the server has no sessions, and
	// is common to all links of the upstream.
	sessionJars, sessionlessJars *subjectJars
}

// subjectJars holds a jar for each subject that has received a cookie.
type subjectJars = lru.Cache[Scope, *cookiejar.Jar]

func newSubjectJars() *subjectJars {
	jars, _ := lru.New[Scope, *cookiejar.Jar](maxCookieJars) // It fails only for a size below 1.
	return jars
}

func (l *httpLink) getSubjectJars() *subjectJars {
	if l.hasSession() {
		return l.cookies.sessionJars
	}
	return l.cookies.sessionlessJars
}

// findCookieOwner returns the key of the jar for a request of scope, which is zero for the link's own jar.
func (l *httpLink) findCookieOwner(scope Scope) Scope {
	if l.hasSession() && !l.isShared {
		return Scope{}
	}
	return Scope{Tenant: scope.Tenant, Subject: scope.Subject}
}

// addCookies adds the cookies of scope to header. The subjects of a shared session start with the cookies of its handshake, with
// which a load balancer keeps the session on one node.
func (l *httpLink) addCookies(header http.Header, scope Scope) {
	jar := l.cookies.linkJar
	if owner := l.findCookieOwner(scope); owner != (Scope{}) {
		if subjectJar, ok := l.getSubjectJars().Get(owner); ok {
			jar = subjectJar
		} else if !l.hasSession() {
			return
		}
	}
	for _, cookie := range jar.Cookies(l.url) {
		(&http.Request{Header: header}).AddCookie(cookie)
	}
}

// storeCookies stores the cookies that resp, a response to a request of scope, sets.
func (l *httpLink) storeCookies(resp *http.Response, scope Scope) {
	cookies := resp.Cookies()
	if len(cookies) == 0 {
		return
	}
	jar := l.cookies.linkJar
	if owner := l.findCookieOwner(scope); owner != (Scope{}) {
		jar = newCookieJar()
		if l.hasSession() {
			inherited := l.cookies.linkJar.Cookies(l.url)
			for _, cookie := range inherited {
				cookie.Path = "/"
			}
			jar.SetCookies(l.url, inherited)
		}
		if existing, ok, _ := l.getSubjectJars().PeekOrAdd(owner, jar); ok {
			jar = existing
		}
	}
	jar.SetCookies(l.url, cookies)
}
