package contentfilter

import (
	"bytes"
	"slices"
	"strings"

	"golang.org/x/net/html"
)

const errActiveContent = refusal("the result contains HTML or SVG that a host could execute (results.active_content); read it as text instead")

func isMarkup(mediaType string) bool {
	name, _, _ := strings.Cut(mediaType, ";")
	name = strings.TrimSpace(name)
	return name == "text/html" || strings.HasSuffix(name, "/xml") || strings.HasSuffix(name, "+xml")
}

// restrictsMarkup reports whether results.active_content requires markup to be relabelled or withheld.
func (f *Filter) restrictsMarkup(declaredType string, markup []byte) bool {
	// An MCP App is expected to contain scripts, and hosts run it in a sandbox.
	isMCPApp := strings.ReplaceAll(declaredType, " ", "") == "text/html;profile=mcp-app"
	if f.cfg.ActiveContent == "allow" || isMCPApp && f.cfg.ActiveContent != "withhold" {
		return false
	}
	return isActive(markup)
}

var activeElements = []string{"script", "iframe", "frame", "object", "embed", "applet", "foreignobject", "form", "base", "handler"}

// isActive reports whether markup could execute code, preferring false positives. HTML and XML parsers disagree about which
// constructs hide a tag, so it also searches comments, CDATA and raw text.
func isActive(markup []byte) bool {
	markup = bytes.ToLower(markup)
	for _, indicator := range []string{"\x00", "\x1b", "<script", "<!entity", "<!attlist", "<?xml-stylesheet"} {
		if bytes.Contains(markup, []byte(indicator)) {
			return true
		}
	}
	return hasActiveTag(markup) || hasActiveTag(bytes.ReplaceAll(markup, []byte("<!"), []byte("  ")))
}

func hasActiveTag(markup []byte) bool {
	for tokenizer := html.NewTokenizer(bytes.NewReader(markup)); ; {
		kind := tokenizer.Next()
		if kind == html.ErrorToken {
			return false
		}
		if kind != html.StartTagToken && kind != html.SelfClosingTagToken {
			continue
		}
		tokenizer.NextIsNotRawText()
		tag := tokenizer.Token()
		localName := tag.Data[strings.LastIndexByte(tag.Data, ':')+1:]
		if slices.Contains(activeElements, localName) || slices.ContainsFunc(tag.Attr, isActiveAttribute) {
			return true
		}
	}
}

func isActiveAttribute(a html.Attribute) bool {
	value := strings.Map(func(r rune) rune {
		if r <= ' ' {
			return -1
		}
		return r
	}, strings.ToLower(a.Val))
	// Another parser may interpret a tag inside an attribute value as an element.
	return strings.HasPrefix(a.Key, "on") || a.Key == "http-equiv" && value == "refresh" || strings.Contains(value, "<") && strings.Contains(value, "=") ||
		slices.ContainsFunc(scriptURLPrefixes, func(s string) bool { return strings.Contains(value, s) })
}
