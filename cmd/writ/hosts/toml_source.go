package hosts

import (
	"bytes"
	"encoding/json/v2"
	"errors"
	"fmt"
	"regexp"
	"slices"

	"github.com/pelletier/go-toml/v2"
	"github.com/pelletier/go-toml/v2/unstable"
	"github.com/tailscale/hujson"
)

// tomlSource is the text of Codex's configuration, with the location of each server's keys. No TOML library preserves comments
// and layout, so the servers are edited as JSON, and only the keys that changed are replaced in the text.
type tomlSource struct {
	text           []byte
	original       hujson.Value
	fieldsByServer map[string][]tomlField
}

// span is a range of byte offsets, excluding end.
type span struct{ start, end int }

func newSpan(r unstable.Range) span { return span{int(r.Offset), int(r.Offset + r.Length)} }

// tomlField is a key-value pair or a table header that belongs to one server.
type tomlField struct {
	span
	// path is the field's key, relative to the server.
	path []string
	// keyStart is the offset of path[0]. The text before it is a dotted prefix, as in "files." under [mcp_servers].
	keyStart, valueStart int
	isHeader, isInline   bool
	// commaBefore and commaAfter are the offsets of the adjacent commas in an inline table.
	commaBefore, commaAfter int
	// elementStarts contains the offset of each string in an array value.
	elementStarts []int
}

var (
	assignmentPattern = regexp.MustCompile(`^[ \t]*=[ \t]*`)
	// commaPattern matches up to the comma that follows a value.
	commaPattern = regexp.MustCompile(`^(\s|#[^\n]*\n)*,`)
)

// decodeTOMLServers returns the servers in text as a JSON document.
func decodeTOMLServers(text []byte) (hujson.Value, error) {
	var content map[string]any
	if err := toml.Unmarshal(text, &content); err != nil {
		if decodeErr, ok := errors.AsType[*toml.DecodeError](err); ok {
			line, column := decodeErr.Position()
			err = fmt.Errorf("line %d, column %d: %w", line, column, err)
		}
		return hujson.Value{}, fmt.Errorf("the file is not valid TOML: %w", err)
	}
	encoded, err := json.Marshal(map[string]any{codexServersKey: content[codexServersKey]}, json.Deterministic(true))
	if err != nil {
		return hujson.Value{}, fmt.Errorf("%s contains an unsupported value: %w", codexServersKey, err)
	}
	return hujson.Parse(encoded)
}

// parseTOML returns the source of text, and its servers as a JSON document that the caller may edit.
func parseTOML(text []byte) (*tomlSource, hujson.Value, error) {
	root, err := decodeTOMLServers(text)
	if err != nil {
		return nil, root, err
	}
	source := &tomlSource{text: text, original: root.Clone(), fieldsByServer: map[string][]tomlField{}}
	var parser unstable.Parser
	var tablePath []string
	for parser.Reset(text); parser.NextExpression(); {
		expression := parser.Expression()
		if expression.Kind == unstable.KeyValue {
			source.indexKeyValue(expression, tablePath, tomlField{})
			continue
		}
		var keySpans []span
		tablePath, keySpans = readKey(expression)
		header := tomlField{isHeader: true}
		header.start = bytes.LastIndexByte(text[:keySpans[0].start], '\n') + 1
		header.end = keySpans[len(keySpans)-1].end
		header.end += len(text[header.end:]) - len(bytes.TrimLeft(text[header.end:], " \t]"))
		source.addField(tablePath, header)
	}
	return source, root, parser.Error()
}

func readKey(node *unstable.Node) (path []string, spans []span) {
	for parts := node.Key(); parts.Next(); {
		path, spans = append(path, string(parts.Node().Data)), append(spans, newSpan(parts.Node().Raw))
	}
	return path, spans
}

// serverPathLength is the length of the path mcp_servers.NAME.
const serverPathLength = 2

func (s *tomlSource) addField(path []string, field tomlField) {
	if len(path) > serverPathLength && path[0] == codexServersKey {
		field.path = path[serverPathLength:]
		s.fieldsByServer[path[1]] = append(s.fieldsByServer[path[1]], field)
	}
}

// indexKeyValue records the server fields in a key-value pair of the table at tablePath. It returns the offset of the following
// comma in an inline table.
func (s *tomlSource) indexKeyValue(node *unstable.Node, tablePath []string, field tomlField) (commaAfter int) {
	key, keySpans := readKey(node)
	path, keyEnd := slices.Concat(tablePath, key), keySpans[len(keySpans)-1].end
	field.span, field.valueStart = newSpan(node.Raw), keyEnd+len(assignmentPattern.Find(s.text[keyEnd:]))
	field.commaAfter = field.end + len(commaPattern.Find(s.text[field.end:])) - 1
	value := node.Value()
	if len(path) <= serverPathLength {
		previousComma := 0
		for members := value.Children(); value.Kind == unstable.InlineTable && members.Next(); {
			previousComma = s.indexKeyValue(members.Node(), path, tomlField{isInline: true, commaBefore: previousComma})
		}
		return field.commaAfter
	}
	field.keyStart = keySpans[max(serverPathLength-len(tablePath), 0)].start
	for elements := value.Children(); value.Kind == unstable.Array && elements.Next() && elements.Node().Kind == unstable.String; {
		field.elementStarts = append(field.elementStarts, newSpan(elements.Node().Raw).start)
	}
	s.addField(path, field)
	return field.commaAfter
}
