package configfile

import (
	"bytes"
	"errors"
	"fmt"
	"reflect"
	"regexp"
	"slices"
	"strings"

	"github.com/goccy/go-yaml/ast"
	"github.com/goccy/go-yaml/parser"
	"github.com/goccy/go-yaml/token"

	"writ/services/config"
)

const byteOrderMark = "\uFEFF"

// AddRule returns text, the content of the configuration file at path, with rule as its first rule.
func AddRule(path string, text []byte, rule config.Rule) ([]byte, error) {
	return applyInsertion(path, text, insertion{keys: []string{"rules"}, entry: FormatRule(rule), isListItem: true}, func(expected *config.File) {
		expected.Rules = slices.Insert(expected.Rules, 0, rule)
	})
}

// FormatRule returns rule as one line of YAML. rule must have a name, one upstream, one tool and a condition, and no approvers.
func FormatRule(rule config.Rule) string {
	return fmt.Sprintf("{name: %s, upstreams: [%s], tools: [%s], when: %s, then: %s}",
		quoteScalar(rule.Name), quoteScalar(rule.Upstreams[0]), quoteScalar(rule.Tools[0]), quoteScalar(string(rule.Condition)), rule.Decision)
}

var plainScalarPattern = regexp.MustCompile(`^[a-zA-Z][\w.-]*$`)

// quoteScalar returns text as a YAML scalar that is valid in a flow collection. text must not contain a line break.
func quoteScalar(text string) string {
	if plainScalarPattern.MatchString(text) && !token.IsNeedQuoted(text) {
		return text
	}
	return "'" + strings.ReplaceAll(text, "'", "''") + "'"
}

// SetImportedProfile returns text, the content of the configuration file at path, with profile set for the imported server name.
func SetImportedProfile(path string, text []byte, name, profile string) ([]byte, error) {
	return applyInsertion(path, text, insertion{keys: []string{"imported", name}, entry: "profile: " + profile}, func(expected *config.File) {
		if expected.Imported == nil {
			expected.Imported = map[string]config.Imported{}
		}
		settings := expected.Imported[name]
		settings.Profile = profile
		expected.Imported[name] = settings
	})
}

// insertion is one entry, in YAML's flow style, for the map or list at keys.
type insertion struct {
	keys       []string
	entry      string
	isListItem bool
}

// applyInsertion edits text in place, so that its comments and layout remain. It fails unless the result differs from text in
// exactly the way that applyChange describes.
func applyInsertion(path string, text []byte, edit insertion, applyChange func(expected *config.File)) ([]byte, error) {
	expected, err := Parse(path, text)
	if err != nil {
		return nil, err
	}
	applyChange(expected)
	edited, err := edit.insertInto(string(text))
	if err == nil {
		var actual *config.File
		if actual, err = Parse(path, []byte(edited)); err == nil && !isSameConfiguration(actual, expected) {
			err = errors.New("the edit would change another setting")
		}
	}
	if err != nil {
		return nil, fmt.Errorf("cannot edit %s (%w): add this under %s yourself: %s", path, err, strings.Join(edit.keys, "."), edit.entry)
	}
	return []byte(edited), nil
}

func isSameConfiguration(first, second *config.File) bool {
	return bytes.Equal(first.MarshalPolicy(), second.MarshalPolicy()) && reflect.DeepEqual(first.Imported, second.Imported)
}

func (e insertion) insertInto(text string) (string, error) {
	// The parser counts a CRLF after a comment as two lines, and reads a byte order mark as part of the first key.
	text, hasByteOrderMark := strings.CutPrefix(text, byteOrderMark)
	file, err := parser.ParseBytes([]byte(strings.ReplaceAll(text, "\r\n", "\n")), 0)
	if err != nil {
		return "", err
	}
	var container ast.Node
	for _, document := range file.Docs {
		if _, isMap := document.Body.(*ast.MappingNode); isMap {
			container = document.Body
		}
	}
	var parent *ast.MappingValueNode
	for len(e.keys) > 0 {
		member := findMember(container, e.keys[0])
		if member == nil {
			break
		}
		parent, container, e.keys = member, member.Value, e.keys[1:]
	}
	lines, lineEnding := strings.SplitAfter(text, "\n"), "\n"
	if strings.Contains(text, "\r\n") {
		lineEnding = "\r\n"
	}
	switch {
	case container != nil && slices.Contains([]string{"[", "{"}, container.GetToken().Value):
		position := container.GetToken().Position
		line := []rune(lines[position.Line-1])
		column := min(position.Column, len(line))
		lines[position.Line-1] = string(line[:column]) + e.formatFlow() + ", " + string(line[column:])
	case parent == nil:
		lines = appendLines(lines, len(lines), e.formatBlock(""), lineEnding)
	default:
		keyPosition := parent.Key.GetToken().Position
		indentWidth := keyPosition.Column + 1
		switch node := container.(type) {
		case *ast.MappingNode:
			indentWidth = node.Values[0].Key.GetToken().Position.Column - 1
		case *ast.SequenceNode:
			indentWidth = node.Start.Position.Column - 1
		}
		lines = appendLines(lines, keyPosition.Line, e.formatBlock(strings.Repeat(" ", indentWidth)), lineEnding)
	}
	if hasByteOrderMark {
		lines[0] = byteOrderMark + lines[0]
	}
	return strings.Join(lines, ""), nil
}

func findMember(node ast.Node, key string) *ast.MappingValueNode {
	if mapping, isMap := node.(*ast.MappingNode); isMap {
		if i := slices.IndexFunc(mapping.Values, func(member *ast.MappingValueNode) bool { return member.Key.GetToken().Value == key }); i >= 0 {
			return mapping.Values[i]
		}
	}
	return nil
}

// appendLines inserts added after the first lineCount lines, and terminates the preceding line if necessary.
func appendLines(lines []string, lineCount int, added []string, lineEnding string) []string {
	if last := lines[lineCount-1]; last != "" && !strings.HasSuffix(last, "\n") {
		lines[lineCount-1] += lineEnding
	}
	return slices.Insert(lines, lineCount, strings.Join(added, lineEnding)+lineEnding)
}

// formatFlow returns the entry, nested in e.keys, as a member or item of a flow collection.
func (e insertion) formatFlow() string {
	text, format := e.entry, "%s: {%s}"
	if e.isListItem {
		format = "%s: [%s]"
	}
	for _, key := range slices.Backward(e.keys) {
		text, format = fmt.Sprintf(format, quoteScalar(key), text), "%s: {%s}"
	}
	return text
}

// formatBlock returns the lines of the entry, nested in e.keys, in a block collection whose lines start with indent.
func (e insertion) formatBlock(indent string) (lines []string) {
	for _, key := range e.keys {
		lines, indent = append(lines, indent+quoteScalar(key)+":"), indent+"  "
	}
	if e.isListItem {
		indent += "- "
	}
	return append(lines, indent+e.entry)
}
