package catalog

import (
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json/jsontext"
	"fmt"
	"slices"
	"strings"
	"sync"

	lru "github.com/hashicorp/golang-lru/v2"
	"github.com/santhosh-tekuri/jsonschema/v6"

	"writ/events"
	"writ/events/canon"
	"writ/services/decide/expr"
)

// ParseContract returns the name and revision of one element of a tools/list result. Key order and white space do not affect the
// revision.
func ParseContract(definition []byte) (events.Contract, error) {
	canonical, err := canon.Canonicalize(definition)
	if err != nil {
		return events.Contract{}, fmt.Errorf("parse tool definition: %w", err)
	}
	field := expr.NewDoc(canonical).FindField("name")
	name, err := field.FormatID()
	switch {
	case err != nil:
		return events.Contract{}, fmt.Errorf("the tool definition has no valid name: %w", err)
	case jsontext.Value(field.JSON()).Kind() != '"':
		return events.Contract{}, fmt.Errorf("the tool definition has no valid name: the value is the number %.60s, expected a string", name)
	case name == events.InstructionsName:
		return events.Contract{}, fmt.Errorf("the tool definition has no valid name: %q is reserved", name)
	}
	sum := sha256.Sum256(canonical)
	return events.Contract{Name: name, Revision: hex.EncodeToString(sum[:20]), Definition: definition}, nil
}

// SanitizeName returns name if every agent host accepts it. Otherwise it returns an accepted name that ends in a hash of name and
// depends on nothing else.
func SanitizeName(name string) string {
	// Some agent hosts prepend the server's name to a tool's name, so generated names are shorter than the limit.
	const maxNameLength, maxGeneratedLength, hashBytes = 64, 40, 4
	safe := strings.Map(func(r rune) rune {
		if r == '-' || '0' <= r && r <= '9' || 'a' <= r && r <= 'z' || 'A' <= r && r <= 'Z' {
			return r
		}
		return '_'
	}, name)
	if safe == name && name != "" && len(name) <= maxNameLength {
		return name
	}
	sum := sha256.Sum256([]byte(name))
	return safe[:min(len(safe), maxGeneratedLength-1-2*hashBytes)] + "_" + hex.EncodeToString(sum[:hashBytes])
}

// replaceName returns definition with its name replaced by name. All other bytes are preserved.
func replaceName(definition []byte, originalName, name string) []byte {
	if name == originalName {
		return definition
	}
	dec := jsontext.NewDecoder(bytes.NewBuffer(definition))
	for _, err := dec.ReadToken(); err == nil; {
		var value jsontext.Value
		if value, err = dec.ReadValue(); err == nil {
			value, err = dec.ReadValue()
		}
		if err == nil && dec.StackPointer() == "/name" {
			end := int(dec.InputOffset())
			return slices.Concat(definition[:end-len(value)], []byte(`"`+name+`"`), definition[end:])
		}
	}
	return definition
}

// contract is a compiled tool definition. Catalogs share contracts through a cache.
type contract struct {
	readOnly, idempotent      bool
	inputSchema, outputSchema *jsonschema.Schema // nil where none is declared
	// getStrictInputSchema returns inputSchema with its format keywords.
	getStrictInputSchema   func() (*jsonschema.Schema, error)
	argsShape, resultShape expr.Shape
	fault                  string
	// hasSchemaFault is true if fault concerns only a schema.
	hasSchemaFault bool
}

type contractKey struct {
	definitionHash [sha256.Size]byte
	format         int
}

var getContractCache = sync.OnceValue(func() *lru.Cache[contractKey, *contract] {
	c, _ := lru.New[contractKey, *contract](4096) // Fails only for a size below one.
	return c
})

func compileContract(definition []byte, format int) *contract {
	key := contractKey{sha256.Sum256(definition), format}
	if c, ok := getContractCache().Get(key); ok {
		return c
	}
	doc := expr.NewDoc(definition)
	hasHint := func(name string) bool { return string(doc.FindField("annotations").FindField(name).JSON()) == "true" }
	input, output := doc.FindField("inputSchema"), doc.FindField("outputSchema")
	c := &contract{
		readOnly: hasHint("readOnlyHint"), idempotent: hasHint("idempotentHint"),
		argsShape: expr.NewShape(input), resultShape: expr.NewShape(output),
	}
	c.getStrictInputSchema = sync.OnceValues(func() (*jsonschema.Schema, error) {
		return compileSchema(expr.NewDoc(definition).FindField("inputSchema"), format, true)
	})
	var err error
	if err = doc.Err(); err != nil {
		c.fault = "the tool definition is invalid: " + err.Error()
	} else if c.inputSchema, err = compileSchema(input, format, false); err != nil {
		c.fault = "the input schema cannot be enforced: " + err.Error()
	} else if c.outputSchema, err = compileSchema(output, format, false); err != nil {
		c.fault = "the output schema cannot be enforced: " + err.Error()
	}
	c.hasSchemaFault = err != nil && doc.Err() == nil
	getContractCache().Add(key, c)
	return c
}

// getMethodContract returns the contract of readMethods. It validates nothing, and declares their parameters so that a misspelled
// parameter in a rule is detected.
var getMethodContract = sync.OnceValue(func() *contract {
	parameters := `{"properties":{"uri":{},"name":{},"arguments":{},"cursor":{},"ref":{},"argument":{},"context":{}}}`
	return &contract{readOnly: true, argsShape: expr.NewShape(expr.NewDoc([]byte(parameters))), resultShape: expr.NewShape(nil)}
})
