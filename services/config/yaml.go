package config

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/goccy/go-yaml"
	"github.com/goccy/go-yaml/ast"
	"github.com/goccy/go-yaml/lexer"
	"github.com/goccy/go-yaml/parser"
	"github.com/goccy/go-yaml/token"

	"writ/events/canon"
)

// MaxKeys is the maximum number of keys in one block (indented) map.
const MaxKeys = 10_000

const unexpectedTagMessage = "YAML reads a value that starts with ! as a tag; quote the whole value"

func parseYAML(text string) (root *node, err error) {
	defer func() {
		if recover() != nil { // A parser panic must not crash a reload.
			// The message omits the panic value, which may quote a secret in text.
			err = errors.New("invalid YAML; check the brackets, quotes and indentation")
		}
	}()
	tokens := lexer.Tokenize(text)
	if err := validateTokens(tokens); err != nil {
		return nil, err
	}
	file, err := parser.Parse(mergeColonTokens(tokens), 0, parser.AllowDuplicateMapKey())
	if err != nil {
		return nil, newSyntaxError(err, text)
	}
	root = &node{line: 1}
	for _, doc := range file.Docs {
		if _, isDirective := doc.Body.(*ast.DirectiveNode); isDirective || doc.Body == nil {
			continue
		}
		n, err := anchorTable{}.convertNode(doc.Body)
		switch {
		case err != nil:
			return nil, err
		case !n.isNull() && !root.isNull():
			return nil, Problem{Line: n.line, Message: "a second document starts here; remove the --- above it"}
		case !n.isNull():
			root = n
		}
	}
	return root, nil
}

// validateTokens rejects input that must not reach the parser: tags, which would consume the ! operator of a condition; tabs
// inside unquoted text, which the lexer drops; and deep nesting and large maps, which cost the parser quadratic memory and time.
func validateTokens(tokens token.Tokens) error {
	bracketDepth, dashDepth := 0, 0
	var keyCounts []int // The number of keys in each open map, indexed by column.
	for _, t := range tokens {
		if column := t.Position.Column; bracketDepth == 0 && column > 0 && t.Next != nil && t.Next.Type == token.MappingValueType {
			keyCounts = append(keyCounts, make([]int, max(0, column-len(keyCounts)))...)[:column]
			if keyCounts[column-1]++; keyCounts[column-1] > MaxKeys {
				return Problem{Line: t.Position.Line, Message: fmt.Sprintf("the map has more than %d keys; split it, or write the file as JSON", MaxKeys)}
			}
		} else if bracketDepth == 0 && t.Type == token.SequenceEntryType {
			keyCounts = keyCounts[:min(len(keyCounts), column)]
		}
		switch t.Type {
		case token.TagType:
			if t.Value != "!!str" {
				return Problem{Line: t.Position.Line, Message: unexpectedTagMessage}
			}
		case token.StringType:
			if droppedTab := strings.Count(t.Origin, "\t") > strings.Count(t.Value, "\t"); droppedTab && getInnerTabPattern().MatchString(t.Origin) {
				return Problem{Line: t.Position.Line, Message: "the value contains a tab; use a space, or quote the value"}
			}
		case token.SequenceStartType, token.MappingStartType:
			bracketDepth++
		case token.SequenceEndType, token.MappingEndType:
			bracketDepth = max(0, bracketDepth-1)
		}
		if dashDepth++; t.Type != token.SequenceEntryType && t.Type != token.MappingKeyType || t.Prev != nil && t.Prev.Position.Line != t.Position.Line {
			dashDepth = 0
		}
		if bracketDepth+dashDepth > canon.MaxDepth {
			return newDepthError(t.Position.Line)
		}
	}
	return nil
}

var getInnerTabPattern = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`\S *\t[ \t]*\S`) })

// mergeColonTokens corrects the tokens of input such as {scopes: [orders:read]}. Inside braces the lexer splits at every colon,
// although YAML treats a colon as a separator only if a space follows it.
func mergeColonTokens(tokens token.Tokens) (corrected token.Tokens) {
	isPlainScalar := func(t *token.Token) bool { return t.Indicator == token.NotIndicator && t.Type != token.InvalidType }
	var openBrackets []token.Type
	for i := 0; i < len(tokens); i++ {
		t := tokens[i]
		switch t.Type {
		case token.SequenceStartType, token.MappingStartType:
			openBrackets = append(openBrackets, t.Type)
		case token.SequenceEndType, token.MappingEndType:
			openBrackets = openBrackets[:max(0, len(openBrackets)-1)]
		}
		for len(openBrackets) > 0 && openBrackets[len(openBrackets)-1] == token.SequenceStartType && i+2 < len(tokens) && isPlainScalar(t) &&
			tokens[i+1].Type == token.MappingValueType && isPlainScalar(tokens[i+2]) && strings.HasPrefix(tokens[i+2].Origin, tokens[i+2].Value) {
			origin := t.Origin + ":" + tokens[i+2].Origin
			t = token.String(strings.TrimSpace(origin), origin, t.Position)
			i += 2
		}
		corrected.Add(t)
	}
	return corrected
}

// newSyntaxError converts a parser error to a Problem. It omits the parser's source excerpts, because any line may contain a
// secret.
func newSyntaxError(err error, text string) error {
	if noBreakSpace := regexp.MustCompile(`(?m)(^ *-?|:)\x{a0}`).FindStringIndex(text); noBreakSpace != nil {
		return Problem{Line: 1 + strings.Count(text[:noBreakSpace[1]], "\n"), Message: "the line contains a no-break space (U+00A0), probably from pasting; replace it with a plain space"}
	}
	p := Problem{Message: "invalid YAML"}
	if syntax, ok := errors.AsType[yaml.Error](err); ok {
		p.Line = syntax.GetToken().Position.Line
		p.Message += " (" + regexp.MustCompile(`"[^"]{3,}.*`).ReplaceAllString(syntax.GetMessage(), "…") + ")"
	}
	p.Message += "; indent with spaces, and quote a whole value that contains ': ', brackets, braces or quotes"
	return p
}

// anchorTable maps the anchor names of one document to their nodes.
type anchorTable map[string]*node

func (a anchorTable) convertNode(source ast.Node) (n *node, err error) {
	n = &node{line: source.GetToken().Position.Line}
	switch source := source.(type) {
	case *ast.AnchorNode:
		n, err = a.convertNode(source.Value)
		a[source.Name.GetToken().Value] = n
	case *ast.AliasNode:
		if target := a[source.Value.GetToken().Value]; target != nil {
			return target, nil
		}
		err = Problem{Line: n.line, Message: "the alias refers to an undefined anchor; define the anchor first, or quote a value that starts with *"}
	case *ast.TagNode:
		if n, err = a.convertNode(source.Value); err == nil {
			n = new(*n)
			n.isQuoted = true
		}
	case *ast.MappingKeyNode:
		return a.convertNode(source.Value)
	case *ast.MappingValueNode:
		return a.convertMapping(n.line, []*ast.MappingValueNode{source})
	case *ast.MappingNode:
		return a.convertMapping(n.line, source.Values)
	case *ast.SequenceNode:
		n.kind = listNode
		for i := 0; i < len(source.Values) && err == nil; i++ {
			var item *node
			if item, err = a.convertNode(source.Values[i]); err == nil {
				err = n.appendItem(nil, item)
			}
		}
	case *ast.LiteralNode:
		n.text, n.isQuoted = source.Value.Value, true
	case *ast.StringNode:
		n.text, n.isQuoted = source.Value, source.Token.Type == token.SingleQuoteType || source.Token.Type == token.DoubleQuoteType
	default:
		if t := source.GetToken(); t.Type != token.ImplicitNullType {
			n.text = t.Value
		}
	}
	return n, err
}

func (a anchorTable) convertMapping(line int, entries []*ast.MappingValueNode) (*node, error) {
	n := &node{kind: mapNode, line: line}
	var merged []*node
	for _, entry := range entries {
		key, err := a.convertNode(entry.Key)
		if err != nil {
			return nil, err
		}
		value, err := a.convertNode(entry.Value)
		switch {
		case err != nil:
		case key.kind != scalarNode:
			err = Problem{Line: key.line, Message: "a key must be a single value; quote a value that starts with {"}
		case !entry.Key.IsMergeKey():
			err = n.appendItem(key, value)
		case value.kind == listNode:
			merged = append(merged, value.items...)
		default:
			merged = append(merged, value)
		}
		if err != nil {
			return nil, err
		}
	}
	return n, n.mergeMaps(merged)
}

// mergeMaps adds the keys of sources that n lacks. Each key is taken from the first source that has it.
func (n *node) mergeMaps(sources []*node) error {
	if slices.ContainsFunc(sources, func(source *node) bool { return source.kind != mapNode }) {
		return Problem{Line: n.line, Message: "<< takes a map or a list of maps; write <<: *name"}
	}
	presentKeys := map[string]bool{}
	for _, source := range sources {
		for _, key := range n.keys[len(presentKeys):] {
			presentKeys[key.text] = true
		}
		n.size += len(source.keys) // Overridden keys also cost time, so they count toward the limit.
		for i, key := range source.keys {
			if presentKeys[key.text] && n.size <= MaxFileBytes {
				continue
			}
			if err := n.appendItem(key, source.items[i]); err != nil {
				return err
			}
		}
	}
	return nil
}
