package openapi

import (
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/getkin/kin-openapi/openapi3"

	"writ/services/config"
)

// expandTemplate returns the path template with each {name} replaced by the result of expand, and the text between them by the
// result of convertLiteral.
func expandTemplate(template string, convertLiteral func(string) string, expand func(name string) (string, error)) (string, error) {
	var expanded strings.Builder
	for {
		literal, rest, hasParameter := strings.Cut(template, "{")
		if expanded.WriteString(convertLiteral(literal)); !hasParameter {
			return expanded.String(), nil
		}
		name, rest, isClosed := strings.Cut(rest, "}")
		if !isClosed {
			return "", errors.New("the path has a { without a }")
		}
		value, err := expand(name)
		if err != nil {
			return "", err
		}
		expanded.WriteString(value)
		template = rest
	}
}

// decodePath returns text with its percent-encoding decoded, or unchanged if that is malformed.
func decodePath(text string) string {
	if decoded, err := url.PathUnescape(text); err == nil {
		return decoded
	}
	return text
}

// escapeLiteral percent-encodes the characters of a template's literal text that a URL's path must not contain.
func escapeLiteral(literal string) string { return escapeText(literal, "/:@!$&'()*+,;=%") }

func (t *tool) findPathParameter(name string) *parameter {
	if i := slices.IndexFunc(t.Parameters, func(p parameter) bool { return p.Location == openapi3.ParameterInPath && p.Name == name }); i >= 0 {
		return &t.Parameters[i]
	}
	return nil
}

// checkPath returns an error unless t.Path is a path below the base URL whose parameters are all declared.
func (t *tool) checkPath() error {
	path, err := expandTemplate(t.Path, escapeLiteral, func(name string) (string, error) {
		if t.findPathParameter(name) == nil {
			return "", fmt.Errorf("the path parameter %.60q is not declared", name)
		}
		return "x", nil
	})
	if err != nil {
		return err
	}
	if path, err = url.PathUnescape(path); err != nil || !strings.HasPrefix(path, "/") || strings.ContainsAny(path, "?#") || hasDotSegment(splitSegments(path)) {
		return errors.New("the path must start with /, and have no query, fragment, dot segment or malformed percent-encoding")
	}
	return nil
}

// buildPath returns the percent-encoded path for arguments, relative to the base URL.
func (t *tool) buildPath(arguments map[string][]byte) (string, error) {
	return expandTemplate(t.Path, escapeLiteral, func(name string) (string, error) {
		p := t.findPathParameter(name)
		value := arguments[p.getArgumentName()]
		if isUndefined(value) {
			return "", fmt.Errorf("argument %.60q is required", p.getArgumentName())
		} else if p.IsJSON {
			value = encodeAsJSONString(value)
		}
		text, err := p.formatPathValue(value)
		if err == nil {
			err = checkSlashes(decodePath(decodePath(text)))
		}
		if err != nil {
			return "", fmt.Errorf("argument %.60q: %w", p.getArgumentName(), err)
		}
		return text, nil
	})
}

// checkSlashes returns an error if a server that ignores empty segments would read the decoded path parameter value as empty, or as
// another value without a slash. Once keys, quotas and rules would then treat one resource as two.
func checkSlashes(value string) error {
	switch segmentCount := len(splitSegments(value)); {
	case segmentCount == 0:
		return errors.New("a path parameter must not consist only of slashes")
	case segmentCount == 1 && strings.ContainsAny(value, `/\`):
		return errors.New("a path parameter must not be one segment with a leading or trailing slash")
	}
	return nil
}

// splitSegments splits a decoded path as the most lenient servers do: a backslash is a slash, and empty segments and letter case
// are ignored.
func splitSegments(path string) []string {
	return strings.FieldsFunc(strings.ToLower(path), func(r rune) bool { return r == '/' || r == '\\' })
}

// hasDotSegment reports whether any of segments is . or .. once its ;parameters are removed, as servlet containers do.
func hasDotSegment(segments []string) bool {
	return slices.ContainsFunc(segments, func(segment string) bool {
		segment, _, _ = strings.Cut(segment, ";")
		return segment == "." || segment == ".."
	})
}

// route is a path template as one config.Match pattern for each segment.
type route []string

func newRoute(template string) route {
	pattern, _ := expandTemplate(template, decodePath, func(string) (string, error) { return "*", nil }) // A malformed template matches nothing.
	return splitSegments(pattern)
}

func (r route) matchesSegments(segments []string) bool {
	return slices.EqualFunc(r, segments, func(pattern, segment string) bool { return config.Match([]string{pattern}, segment) })
}

// isAsConcreteAs reports whether r has as many segments as other, and at least as much literal text in each. A router then prefers
// r for a path that matches both.
func (r route) isAsConcreteAs(other route) bool {
	countLiteralBytes := func(pattern string) int { return len(pattern) - strings.Count(pattern, "*") }
	return slices.EqualFunc(r, other, func(a, b string) bool { return countLiteralBytes(a) >= countLiteralBytes(b) })
}

// routeTable has the routes of all operations of a description.
type routeTable map[routeKey][]route

type routeKey struct {
	method       string
	segmentCount int
}

func newRouteTable(operations []*operation) routeTable {
	table := routeTable{}
	for _, o := range operations {
		r := newRoute(o.path)
		key := routeKey{o.method, len(r)}
		table[key] = append(table[key], r)
	}
	return table
}

// checkTarget returns an error if a server could route path, which t.buildPath returned, to anything other than t. Many servers
// decode %2F before routing, and some decode twice behind a proxy, so it examines both decodings.
func (table routeTable) checkTarget(t *tool, path string) error {
	own := newRoute(t.Path)
	for range 2 {
		path = decodePath(path)
		segments := splitSegments(path)
		if hasDotSegment(segments) {
			return errors.New("a path parameter must not be . or .., or contain either between slashes")
		}
		routes := table[routeKey{t.Method, len(segments)}]
		if t.Method == http.MethodHead { // Servers route HEAD to the handler of GET.
			routes = slices.Concat(routes, table[routeKey{http.MethodGet, len(segments)}])
		}
		for _, other := range routes {
			if other.matchesSegments(segments) && !own.isAsConcreteAs(other) {
				return errors.New("with these path parameters, the path is that of another operation of the API")
			}
		}
	}
	return nil
}
