package openapi

import (
	"cmp"
	"fmt"
	"strconv"

	"writ/events/mcpwire"
)

const (
	// maxSchemaBytes limits the input schema of one tool.
	maxSchemaBytes = 256 << 10
	// maxInlineDepth is the number of nested references up to which a schema is inlined. It bounds the depth of the output.
	maxInlineDepth = 6
)

// bundleEntry is a schema that a tool's input schema refers to.
type bundleEntry struct {
	*fragment
	target          *node
	depth, useCount int
	// definitionName is the entry's name under $defs, or "" if it is inlined.
	definitionName string
	// isVisiting and isVisited are the state of the search for cycles.
	isVisiting, isVisited bool
}

// bundle is the set of schemas that are reachable from one input schema.
type bundle map[*node]*bundleEntry

// bundleSchema returns root, an object, as a self-contained JSON Schema. A schema that is used once is inlined, and the others go
// under $defs, so recursion is preserved and the output is never larger than the sum of its parts.
func (c *schemaConverter) bundleSchema(root *fragment) ([]byte, error) {
	b, entries, byteCount := bundle{}, []*bundleEntry{{fragment: root}}, 0
	for i := 0; i < len(entries); i++ {
		if byteCount += len(entries[i].text); byteCount > maxSchemaBytes {
			return nil, fmt.Errorf("the input schema is larger than the limit of %d KiB", maxSchemaBytes>>10)
		}
		for _, reference := range entries[i].references {
			if b[reference.target] == nil {
				converted, err := c.convertTarget(reference.target)
				if err != nil {
					return nil, err
				}
				b[reference.target] = &bundleEntry{fragment: converted, target: reference.target, depth: entries[i].depth + 1}
				entries = append(entries, b[reference.target])
			}
			b[reference.target].useCount++
		}
	}
	var definitions []*bundleEntry
	countsByName := map[string]int{}
	for _, entry := range entries[1:] {
		if cycleEntry := b.findInPlaceCycle(entry); cycleEntry != nil {
			return nil, fmt.Errorf("the schema %.60q includes itself through allOf, anyOf or oneOf, so validation would not terminate", cycleEntry.target.name)
		}
		if entry.useCount > 1 || entry.depth > maxInlineDepth {
			name := cmp.Or(replaceUnsafeCharacters(entry.target.name), "schema")
			if countsByName[name]++; countsByName[name] > 1 {
				name += "." + strconv.Itoa(countsByName[name])
			}
			entry.definitionName, definitions = name, append(definitions, entry)
		}
	}
	schema := b.appendFragment(nil, root)
	if len(definitions) == 0 {
		return schema, nil
	}
	var members mcpwire.Object
	for _, entry := range definitions {
		members = append(members, mcpwire.Member{Name: entry.definitionName, Value: b.appendFragment(nil, entry.fragment)})
	}
	return mcpwire.Split(schema).With("$defs", members.Encode()).Encode(), nil
}

// findInPlaceCycle returns a schema that is reachable from entry and that applies itself to the same value, or nil.
func (b bundle) findInPlaceCycle(entry *bundleEntry) *bundleEntry {
	if entry.isVisited {
		return nil
	} else if entry.isVisiting {
		return entry
	}
	entry.isVisiting = true
	for _, reference := range entry.references {
		if !reference.isInPlace {
			continue
		}
		if cycleEntry := b.findInPlaceCycle(b[reference.target]); cycleEntry != nil {
			return cycleEntry
		}
	}
	entry.isVisited = true
	return nil
}

// appendFragment appends the text of f to dst, and fills each gap with its target or with a $ref to it.
func (b bundle) appendFragment(dst []byte, f *fragment) []byte {
	offset := 0
	for _, reference := range f.references {
		dst, offset = append(dst, f.text[offset:reference.offset]...), reference.offset
		if entry := b[reference.target]; entry.definitionName != "" {
			dst = fmt.Appendf(dst, `{"$ref":"#/$defs/%s"}`, entry.definitionName)
		} else {
			dst = b.appendFragment(dst, entry.fragment)
		}
	}
	return append(dst, f.text[offset:]...)
}
