package catalog

import (
	"cmp"
	"encoding/json/jsontext"
	"errors"
	"fmt"
	"math/big"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/dlclark/regexp2/v2"
	"github.com/santhosh-tekuri/jsonschema/v6"
	"github.com/santhosh-tekuri/jsonschema/v6/kind"
	"golang.org/x/text/language"
	"golang.org/x/text/message"

	"writ/events"
	"writ/events/canon"
	"writ/services/decide/expr"
)

// compileSchema returns nil if doc is absent. A schema without $schema is compiled as draft 2020-12, as MCP specifies, or as
// draft-07 if it is valid only in that draft. A log of format 1 was decided without normalizeSchema. With
// keepsStringFormats, the keyword format is checked in the drafts that define it as an assertion.
func compileSchema(doc *expr.Doc, format int, keepsStringFormats bool) (*jsonschema.Schema, error) {
	source, err := doc.ToNative()
	if source == nil || err != nil {
		return nil, err
	}
	regexpEngine := compilePattern
	if format >= events.Format2 {
		canon.VisitSchemas(source, func(schema map[string]any) {
			stringFormat, hasStringFormat := schema["format"].(string)
			if normalizeSchema(schema); hasStringFormat && keepsStringFormats {
				schema["format"] = stringFormat
			}
		})
		regexpEngine = compileJavaScriptPattern
	}
	const schemaURL = "writ://schema/tool.json"
	var firstErr error
	for _, draft := range []*jsonschema.Draft{jsonschema.Draft2020, jsonschema.Draft7} {
		compiler := jsonschema.NewCompiler()
		compiler.DefaultDraft(draft)
		compiler.UseLoader(nil) // The default loader reads files.
		compiler.UseRegexpEngine(regexpEngine)
		if err := compiler.AddResource(schemaURL, source); err != nil {
			return nil, err
		}
		schema, err := compiler.Compile(schemaURL)
		if err == nil {
			return schema, nil
		}
		firstErr = cmp.Or(firstErr, err)
	}
	var loadErr *jsonschema.LoadURLError
	var validationErr *jsonschema.SchemaValidationError
	switch {
	case errors.As(firstErr, &loadErr):
		return nil, fmt.Errorf("the schema refers to an external document, which writ does not fetch: %+.200q", loadErr.URL)
	case errors.As(firstErr, &validationErr):
		return nil, formatValidationError(validationErr.Err, true)
	}
	// firstErr is omitted: its text may depend on map order, and this error must be deterministic.
	return nil, errors.New("the schema has a $ref, $id or $schema that cannot be resolved")
}

// compilePattern prefers Go's linear-time engine, and falls back to a backtracking one. Schemas are written for JavaScript, and
// common patterns, such as those for email addresses, use lookahead.
func compilePattern(pattern string) (jsonschema.Regexp, error) {
	if linear, err := regexp.Compile(pattern); err == nil {
		return linear, nil
	}
	return compileBacktracking(pattern, regexp2.ECMAScript)
}

func compileBacktracking(pattern string, options regexp2.RegexOptions) (jsonschema.Regexp, error) {
	re, err := regexp2.Compile(pattern, options)
	if err != nil {
		return nil, err
	}
	re.MatchTimeout = time.Second
	return backtrackingRegexp{re}, nil
}

type backtrackingRegexp struct{ *regexp2.Regexp }

// errPatternTimeout aborts validation by a panic. Returning "no match" instead would let a value pass a "not" keyword, and
// validation would continue with the next slow string.
var errPatternTimeout = errors.New("matching a string against the schema's pattern timed out")

func (b backtrackingRegexp) MatchString(s string) bool {
	matched, err := b.Regexp.MatchString(s)
	if err != nil {
		panic(errPatternTimeout)
	}
	return matched
}

// validateDocument validates doc against schema, which may be nil. With isArguments, doc must also be an object without keys that
// differ only in case from declared properties.
func validateDocument(schema *jsonschema.Schema, doc *expr.Doc, isArguments bool) (err error) {
	value, err := doc.ToNative()
	if _, isObject := value.(map[string]any); err == nil && isArguments && !isObject {
		return errors.New("the arguments must be a JSON object") // The value is omitted because it is the call's arguments.
	}
	if schema == nil || err != nil {
		return err
	}
	defer func() {
		if r := recover(); r != nil {
			err = fmt.Errorf("validate against the schema: %v", r)
		}
	}()
	s := validationCostEstimator{detectsCollisions: isArguments, stack: append(make([]*jsonschema.Schema, 0, 16), schema)}
	if s.visitValue(value, 0); s.stepCount > MaxSchemaSteps {
		return fmt.Errorf("the value is too large or too deeply nested to check against its schema: validation would exceed the limit of %d steps", MaxSchemaSteps)
	}
	if s.collisionErr != nil {
		return s.collisionErr
	}
	if err := schema.Validate(value); err != nil {
		return formatValidationError(err, isArguments)
	}
	return nil
}

// formatValidationError lists the first few invalid fields in sorted order. It includes values only if quoteValues is set, because
// a result may have to be withheld from the caller.
func formatValidationError(err error, quoteValues bool) error {
	var failure *jsonschema.ValidationError
	if !errors.As(err, &failure) {
		return err
	}
	printer := message.NewPrinter(language.English)
	var lines []string
	for pending := []*jsonschema.ValidationError{failure}; len(pending) > 0; {
		e := pending[len(pending)-1]
		if pending = append(pending[:len(pending)-1], e.Causes...); len(e.Causes) > 0 {
			continue
		}
		var pointer jsontext.Pointer
		for _, name := range e.InstanceLocation {
			pointer = pointer.AppendToken(canon.Truncate(name, 60))
		}
		line := "fails the schema's " + strings.Join(e.ErrorKind.KeywordPath(), " ")
		switch k := e.ErrorKind.(type) {
		case *kind.Type, *kind.Required:
			line = k.LocalizedString(printer)
		default:
			if extra, ok := k.(*kind.AdditionalProperties); ok {
				slices.Sort(extra.Properties)
			}
			if quoteValues {
				line = cmp.Or(formatBoundError(k), k.LocalizedString(printer))
			}
		}
		lines = append(lines, strings.TrimPrefix(canon.Truncate(string(pointer), 200)+": "+canon.Truncate(line, 200), ": "))
	}
	slices.Sort(lines)
	lines = slices.Compact(lines)
	const maxErrorCount = 5
	if len(lines) > maxErrorCount {
		lines = append(lines[:maxErrorCount], fmt.Sprintf("and %d more", len(lines)-maxErrorCount))
	}
	return errors.New(canon.EscapeInvisible(strings.Join(lines, "; ")))
}

// formatBoundError describes a violated numeric bound with all its digits, which the library's message rounds. It returns "" for
// any other error kind.
func formatBoundError(errorKind jsonschema.ErrorKind) string {
	formatBound := func(relation string, bound *big.Rat) string {
		fractionDigits, _ := bound.FloatPrec()
		return "must be " + relation + " " + bound.FloatString(fractionDigits)
	}
	switch k := errorKind.(type) {
	case *kind.Maximum:
		return formatBound("at most", k.Want)
	case *kind.Minimum:
		return formatBound("at least", k.Want)
	case *kind.ExclusiveMaximum:
		return formatBound("less than", k.Want)
	case *kind.ExclusiveMinimum:
		return formatBound("more than", k.Want)
	}
	return ""
}
