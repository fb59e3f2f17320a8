package catalog

import (
	"encoding/json"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/dlclark/regexp2/v2"
	"github.com/santhosh-tekuri/jsonschema/v6"
)

// annotationKeywords constrain no value, so an invalid one must not make a schema invalid. format is an annotation unless
// compileSchema keeps it, because validators disagree about which strings have a format.
var annotationKeywords = []string{"$comment", "default", "deprecated", "description", "examples", "format", "readOnly", "title", "writeOnly"}

// knownDraftPattern matches the $schema of the drafts that the compiler applies as declared.
var knownDraftPattern = regexp.MustCompile(`^https?://json-schema\.org/(draft-0[67]|draft/(2019-09|2020-12))/schema#?$`)

// normalizeSchema rewrites one subschema that JavaScript validators and MCP servers accept as standard JSON Schema with the same
// meaning. Generated schemas mix drafts with OpenAPI 3.0, and have null for unset keywords.
func normalizeSchema(schema map[string]any) {
	maps.DeleteFunc(schema, func(keyword string, value any) bool {
		return value == nil && keyword != "const" || slices.Contains(annotationKeywords, keyword)
	})
	if draft, _ := schema["$schema"].(string); !knownDraftPattern.MatchString(draft) {
		delete(schema, "$schema")
	}
	if _, isDraft3 := schema["required"].(bool); isDraft3 {
		delete(schema, "required")
	}
	for exclusive, inclusive := range map[string]string{"exclusiveMinimum": "minimum", "exclusiveMaximum": "maximum"} {
		if isExclusive, isDraft4 := schema[exclusive].(bool); isDraft4 {
			if delete(schema, exclusive); isExclusive && schema[inclusive] != nil {
				schema[exclusive] = schema[inclusive]
				delete(schema, inclusive)
			}
		}
	}
	if schema["nullable"] == true {
		switch types := schema["type"].(type) {
		case string:
			schema["type"] = []any{types, "null"}
		case []any:
			schema["type"] = append(types, "null")
		}
	}
	for _, keyword := range []string{"enum", "required", "type"} {
		if elements, ok := schema[keyword].([]any); ok {
			schema[keyword] = removeDuplicates(elements)
		}
	}
}

func removeDuplicates(elements []any) []any {
	isSeen := map[string]bool{}
	return slices.DeleteFunc(elements, func(element any) bool {
		encoded, _ := json.Marshal(element) // A decoded value can always be encoded.
		isDuplicate := isSeen[string(encoded)]
		isSeen[string(encoded)] = true
		return isDuplicate
	})
}

// The character ranges of JavaScript's \s and \S. Go's \s has only ASCII characters.
const (
	spaceRanges    = `\t-\r \x{a0}\x{1680}\x{2000}-\x{200a}\x{2028}\x{2029}\x{202f}\x{205f}\x{3000}\x{feff}`
	nonSpaceRanges = `\x00-\x08\x0e-\x1f!-\x{9f}\x{a1}-\x{167f}\x{1681}-\x{1fff}\x{200b}-\x{2027}\x{202a}-\x{202e}\x{2030}-\x{205e}` +
		`\x{2060}-\x{2fff}\x{3001}-\x{fefe}\x{ff00}-\x{10ffff}`
)

// compileJavaScriptPattern compiles pattern as JavaScript's RegExp does with the flag u. It prefers the linear-time engine.
func compileJavaScriptPattern(pattern string) (jsonschema.Regexp, error) {
	if translated, ok := translatePattern(pattern); ok {
		if linear, err := regexp.Compile(translated); err == nil {
			return translatedRegexp{linear, pattern}, nil
		}
	}
	if re, err := compileBacktracking(pattern, regexp2.ECMAScript|regexp2.Unicode); err == nil {
		return re, nil
	}
	return compilePattern(pattern) // The flag u rejects escapes such as \- that other languages allow.
}

// translatedRegexp reports the schema's own pattern in error messages.
type translatedRegexp struct {
	*regexp.Regexp
	source string
}

func (t translatedRegexp) String() string { return t.source }

// translatePattern returns the Go form of a JavaScript pattern. ok is false if pattern has an empty class, which Go reads otherwise.
func translatePattern(pattern string) (translated string, ok bool) {
	var b strings.Builder
	inClass := false
	for i := 0; i < len(pattern); i++ {
		switch c := pattern[i]; {
		case c == '\\' && i+1 < len(pattern):
			i++
			switch ranges := map[byte]string{'s': spaceRanges, 'S': nonSpaceRanges}[pattern[i]]; {
			case ranges == "":
				b.WriteString(pattern[i-1 : i+1])
			case inClass:
				// \t or \x00 again, because a following hyphen would otherwise start a range.
				b.WriteString(ranges + ranges[:strings.IndexByte(ranges, '-')] + "-" + ranges[:strings.IndexByte(ranges, '-')])
			default:
				b.WriteString("[" + ranges + "]")
			}
		case c == '[' && !inClass && (strings.HasPrefix(pattern[i:], "[]") || strings.HasPrefix(pattern[i:], "[^]")):
			return "", false
		default:
			inClass = c == '[' || inClass && c != ']'
			b.WriteByte(c)
		}
	}
	return b.String(), true
}
