package openapi

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"writ/events/mcpwire"
	"writ/services/config"
)

// methods lists the operations of a Path Item Object. TRACE is omitted, because its response would echo writ's credentials.
var methods = []string{"get", "head", "post", "put", "patch", "delete", "options"}

// operation is one Operation Object of a description.
type operation struct {
	// method is in upper case, and path is the path template.
	method, path   string
	node, pathItem *node
	id, toolName   string
}

func (o *operation) formatRoute() string { return o.method + " " + o.path }

// listSelectors returns the strings that a pattern in operations or exclude_operations is matched against.
func (o *operation) listSelectors() []string {
	selectors := []string{o.toolName, o.id, o.formatRoute()}
	for _, tag := range o.node.getChild("tags").listChildren() {
		selectors = append(selectors, "tag:"+mcpwire.Unquote(tag.raw))
	}
	return selectors
}

// listOperations returns all operations with their tool names, and an error for each path whose operations could not be read.
func (d *document) listOperations() (operations []*operation, skipped []error) {
	for _, entry := range d.root.getChild("paths").listChildren() {
		if strings.HasPrefix(entry.name, "x-") {
			continue
		}
		pathItem, err := d.resolveObject(entry)
		if err != nil {
			skipped = append(skipped, fmt.Errorf("the path %.200s is skipped: %w", entry.name, err))
		}
		for _, method := range methods {
			if n := pathItem.getChild(method); n != nil {
				operations = append(operations, &operation{method: strings.ToUpper(method), path: entry.name, node: n, pathItem: pathItem, id: n.getString("operationId")})
			}
		}
	}
	assignToolNames(operations)
	return operations, skipped
}

// assignToolNames names each operation by its ID, or else by its method and path. If several operations would have one name, only
// the single operation with exactly that ID keeps it, and the others get a suffix. No name depends on the order of operations or on
// the filter.
func assignToolNames(operations []*operation) {
	countsByName, countsByID := map[string]int{}, map[string]int{}
	for _, o := range operations {
		o.toolName = cmp.Or(replaceUnsafeCharacters(o.id), replaceUnsafeCharacters(strings.ToLower(o.method)+" "+o.path))
		countsByName[o.toolName]++
		countsByID[o.id]++
	}
	for _, o := range operations {
		if countsByName[o.toolName] > 1 && (o.id != o.toolName || countsByID[o.id] > 1) {
			o.toolName += "_" + config.HashParts(o.method, o.path)[:8]
		}
	}
}

// replaceUnsafeCharacters joins the runs of ASCII letters, digits, _ and - in name with underscores.
func replaceUnsafeCharacters(name string) string {
	return strings.Join(strings.FieldsFunc(name, func(r rune) bool { return r != '_' && r != '-' && !isAlphanumeric(r) }), "_")
}

func isAlphanumeric(r rune) bool {
	return '0' <= r && r <= '9' || 'a' <= r && r <= 'z' || 'A' <= r && r <= 'Z'
}

// selectOperations applies the filter in settings. A pattern that matches no operation is an error, because a misspelled exclusion
// would expose the operation.
func selectOperations(operations []*operation, settings config.RESTSettings) ([]*operation, error) {
	included, err := matchOperations(operations, "operations", settings.Operations)
	if err != nil {
		return nil, err
	}
	excluded, err := matchOperations(operations, "exclude_operations", settings.ExcludedOperations)
	return slices.DeleteFunc(slices.Clone(operations), func(o *operation) bool {
		return excluded[o] || len(settings.Operations) > 0 && !included[o]
	}), err
}

// matchOperations returns the set of operations that match any of patterns, the value of the configuration key.
func matchOperations(operations []*operation, key string, patterns []string) (map[*operation]bool, error) {
	matched := map[*operation]bool{}
	for _, pattern := range patterns {
		var allSelectors []string
		hasMatch := false
		for _, o := range operations {
			selectors := o.listSelectors()
			if slices.ContainsFunc(selectors, func(selector string) bool { return config.Match([]string{pattern}, selector) }) {
				matched[o], hasMatch = true, true
			} else if !hasMatch {
				allSelectors = append(allSelectors, selectors...)
			}
		}
		if !hasMatch {
			return nil, fmt.Errorf("%s: %.200q matches no operation; %s", key, pattern, config.SuggestName(pattern, allSelectors, "write an operationId, METHOD /path or tag:NAME"))
		}
	}
	return matched, nil
}
