// Package openapi is the executor's transport to a REST API. It converts each operation of an OpenAPI 3.0 or 3.1 description to a
// tool, each call to one HTTP request, and each response to an outcome.
//
// kin-openapi decodes and validates the objects that determine how a request is serialized. Its loader is not used, because that
// rejects a whole description for one invalid operation, and rounds the numbers in schemas to float64.
package openapi

import (
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"

	"writ/events"
	"writ/services/config"
)

// maxListingBytes limits the tool definitions of one description, so that they fit in one log record.
const maxListingBytes = 2560 << 10

// Description is the tools of one OpenAPI upstream. It is immutable.
type Description struct {
	// Contracts is sorted by name.
	Contracts []events.Contract
	// Skipped has an error for each selected operation that is not a tool.
	Skipped []error

	// server is the description's title and version.
	server      string
	baseURL     *url.URL
	toolsByName map[string]*tool
	// routes includes the operations that are not tools.
	routes routeTable
	files  *fileSet
}

// Load reads the description cfg.OpenAPI, and builds the tools that cfg selects. It opens no connection.
func Load(cfg config.Upstream) (*Description, error) {
	baseURL, err := url.Parse(cfg.URL)
	if err != nil {
		return nil, errors.New("url is malformed") // err is omitted because it quotes the URL, which may contain a credential.
	}
	doc, err := openDocument(cfg.OpenAPI)
	if err != nil {
		return nil, err
	}
	operations, skipped := doc.listOperations()
	selected, err := selectOperations(operations, cfg.RESTSettings)
	if err != nil {
		return nil, err
	}
	info := doc.root.getChild("info")
	d := &Description{
		Skipped: skipped, baseURL: baseURL, toolsByName: map[string]*tool{}, routes: newRouteTable(operations), files: doc.files,
		server: fmt.Sprintf("%.80s %.40s", info.getString("title"), strings.Trim(string(info.getChild("version").getRaw()), `"`)),
	}
	builder, byteCount := newToolBuilder(doc, &cfg, baseURL), 0
	for i, o := range selected {
		t, err := builder.buildTool(o)
		if err == nil && d.toolsByName[o.toolName] != nil {
			err = fmt.Errorf("another operation has the tool name %q", o.toolName)
		}
		if err != nil {
			d.Skipped = append(d.Skipped, fmt.Errorf("%.200s (%.200s) is skipped: %w", o.toolName, o.formatRoute(), err))
			continue
		}
		if byteCount += len(t.contract.Definition) + len(t.contract.Name) + len(t.contract.Revision); byteCount > maxListingBytes {
			return nil, fmt.Errorf("the tool definitions exceed the limit of %d KiB after %d of %d operations; select fewer with operations", maxListingBytes>>10, i+1, len(selected))
		}
		d.toolsByName[o.toolName], d.Contracts = t, append(d.Contracts, t.contract)
	}
	if len(d.Contracts) == 0 && len(d.Skipped) > 0 {
		return nil, fmt.Errorf("none of the %d selected operations can be a tool: %w", len(selected), d.Skipped[0])
	} else if len(d.Contracts) == 0 {
		return nil, fmt.Errorf("no operation is selected, of %d in the description", len(operations))
	}
	slices.SortFunc(d.Contracts, func(a, b events.Contract) int { return strings.Compare(a.Name, b.Name) })
	return d, nil
}
