package console

import (
	"errors"
	"fmt"
	"maps"
	"net/url"
	"reflect"
	"slices"

	"writ/events"
)

// pageNotice tells the user that a page is shown without an invalid parameter.
type pageNotice struct {
	Text string
	// URL is the address of the page that is shown.
	URL string
}

// buildPageView calls buildView with the parameters in req's query. Links gain parameters such as utm_source on their way, so it ignores
// unknown and repeated ones. If a value is invalid, it returns the view without that parameter, and a notice.
func buildPageView[In, View any](req *request, buildView func(*request, *In) (*View, error)) (*View, *pageNotice, error) {
	requested, values := req.URL.Query(), url.Values{}
	for name := range listJSONFields(reflect.TypeFor[In]()) {
		if value := requested.Get(name); value != "" {
			values.Set(name, value)
		}
	}
	buildWithValues := func(values url.Values) (*View, error) {
		input := new(In)
		for name := range values {
			if decodeQuery(url.Values{name: values[name]}.Encode(), input) != nil {
				return nil, newRefusal(events.InvalidRequest, fmt.Sprintf("%.80q is not a valid value for %s", values.Get(name), name))
			}
		}
		req.Request = req.Clone(req.Context())
		req.URL.RawQuery = values.Encode()
		return buildView(req, input)
	}
	view, err := buildWithValues(values)
	refusal, ok := errors.AsType[*events.Refusal](err)
	if !ok || refusal.Code != events.InvalidRequest || len(values) == 0 {
		return view, nil, err
	}
	for _, name := range slices.Sorted(maps.Keys(values)) {
		remaining := maps.Clone(values)
		remaining.Del(name)
		if view, err := buildWithValues(remaining); err == nil {
			return view, newPageNotice(req, remaining, "The filter “"+name+"” was ignored", refusal), nil
		}
	}
	if view, err := buildWithValues(nil); err == nil {
		return view, newPageNotice(req, nil, "All filters were ignored", refusal), nil
	}
	return nil, nil, err
}

func newPageNotice(req *request, values url.Values, summary string, cause *events.Refusal) *pageNotice {
	return &pageNotice{Text: summary + ": " + cause.Detail + ".", URL: (&url.URL{Path: req.URL.Path, RawQuery: values.Encode()}).String()}
}
