package expr

import (
	"bytes"
	stdjson "encoding/json"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"fmt"
	"slices"
	"strings"
	"sync"

	"cel.dev/cel-go/common/types"
	"cel.dev/cel-go/common/types/ref"

	"writ/events/canon"
)

// MaxValues is the maximum number of values in a document, at all depths.
const MaxValues = 1_000_000

// Doc is a JSON document that is parsed once, on first use. It is safe for concurrent use. A nil Doc evaluates to null.
type Doc struct {
	raw          []byte
	isToolResult bool // raw is an MCP CallToolResult
	load         func() []byte
	once         sync.Once
	val          ref.Val
}

// NewDoc wraps raw, which must not change afterwards. If raw is not valid JSON,
// every expression that reads it fails.
func NewDoc(raw []byte) *Doc { return &Doc{raw: raw} }

// NewResultDoc returns the value that expressions see for an MCP tool result: its structured content, else its text parsed as
// JSON, else its text. The result of another MCP method, which has no content member, is used unchanged.
func NewResultDoc(callToolResult []byte) *Doc { return &Doc{raw: callToolResult, isToolResult: true} }

// NewLazyDoc returns a document that calls load on first use.
func NewLazyDoc(load func() []byte) *Doc { return &Doc{load: load} }

func newDocFromValue(v ref.Val) *Doc {
	d := new(Doc)
	d.once.Do(func() { d.val = v })
	return d
}

func (d *Doc) resolveValue() ref.Val {
	if d == nil {
		return types.NullValue
	}
	d.once.Do(func() {
		switch {
		case d.load != nil:
			d.val = parseJSON(d.load())
		case d.isToolResult:
			d.val = parseResult(d.raw)
		default:
			d.val = parseJSON(d.raw)
		}
	})
	return d.val
}

// Err returns the parse error of the document, or nil.
func (d *Doc) Err() error {
	if err, ok := d.resolveValue().(*types.Err); ok {
		return err
	}
	return nil
}

// FindField returns the member of d called name, or nil if d is not an object or has no such member.
func (d *Doc) FindField(name string) *Doc {
	if v := findMember(d.resolveValue(), name); v != nil {
		return newDocFromValue(v)
	}
	return nil
}

// FormatID returns the document as an ID, by the rules of Program.EvalID.
func (d *Doc) FormatID() (string, error) { return formatID(d.resolveValue()) }

// JSON returns the document as JSON, with all digits preserved. The caller must not modify the result.
func (d *Doc) JSON() []byte {
	if d != nil && d.raw != nil && !d.isToolResult {
		return d.raw
	}
	out, _ := appendJSON(nil, d.resolveValue()) // An invalid document yields nil.
	return out
}

// ToNative converts the document to the types of encoding/json, with numbers as json.Number. It rejects numbers that exceed
// MaxDigits.
func (d *Doc) ToNative() (any, error) { return convertToNative(d.resolveValue()) }

func convertToNative(v ref.Val) (out any, err error) {
	switch v := v.(type) {
	case *object:
		members := make(map[string]any, len(v.members))
		for _, m := range v.members {
			if members[m.name], err = convertToNative(m.value); err != nil {
				return nil, err
			}
		}
		return members, nil
	case *array:
		items := make([]any, len(v.items))
		for i, item := range v.items {
			if items[i], err = convertToNative(item); err != nil {
				return nil, err
			}
		}
		return items, nil
	case decimal:
		return stdjson.Number(v), v.checkBounds()
	case types.Int, types.Double:
		return stdjson.Number(formatNumber(v)), nil
	case types.Null:
		return nil, nil
	case *types.Err:
		return nil, v
	}
	return v.Value(), nil
}

func parseResult(raw []byte) ref.Val {
	var result struct {
		Structured jsontext.Value `json:"structuredContent"`
		Content    []struct {
			Type string `json:"type"`
			Text string `json:"text"`
		} `json:"content"`
	}
	if err := json.Unmarshal(raw, &result); err != nil {
		return types.NewErr("the result is not an MCP tool result")
	}
	if len(result.Structured) > 0 && result.Structured.Kind() != 'n' {
		return parseJSON(result.Structured)
	}
	if result.Content == nil {
		return parseJSON(raw)
	}
	var texts []string
	for _, block := range result.Content {
		if block.Type == "text" {
			texts = append(texts, block.Text)
		}
	}
	joined := strings.Join(texts, "\n")
	if asJSON := jsontext.Value(joined); asJSON.IsValid() {
		return parseJSON(asJSON)
	}
	return types.String(joined)
}

var parserPool = sync.Pool{New: func() any { return new(parser) }}

type parser struct {
	input      bytes.Buffer
	dec        jsontext.Decoder
	raw        []byte
	text       string // a copy of raw; strings without escapes are slices of it
	valueCount int
	members    []member // a stack of the members of all open objects
}

func parseJSON(raw []byte) ref.Val {
	p := parserPool.Get().(*parser)
	p.input, p.raw, p.valueCount, p.members = *bytes.NewBuffer(raw), raw, 0, p.members[:0]
	p.text = string(raw)
	p.dec.Reset(&p.input)
	v, err := p.readValue()
	if err == nil && len(bytes.TrimLeft(raw[p.dec.InputOffset():], " \t\r\n")) > 0 {
		err = fmt.Errorf("unexpected data after the JSON value, which ends at byte offset %d", p.dec.InputOffset())
	}
	if len(raw) <= 64<<10 {
		parserPool.Put(p)
	}
	if err != nil {
		if _, canonicalErr := canon.Canonicalize(raw); canonicalErr != nil {
			err = canonicalErr
		}
		return types.WrapErr(err)
	}
	return v
}

func (p *parser) readValue() (ref.Val, error) {
	if p.valueCount++; p.valueCount > MaxValues {
		return nil, fmt.Errorf("the JSON has more than %d values", MaxValues)
	}
	if p.dec.StackDepth() > canon.MaxDepth {
		return nil, fmt.Errorf("the JSON has more than %d nesting levels", canon.MaxDepth)
	}
	switch p.dec.PeekKind() {
	case '"':
		s, err := p.readString()
		return types.String(s), err
	case '0':
		literal, err := p.dec.ReadValue()
		if err != nil {
			return nil, err
		}
		return parseNumber(literal)
	}
	token, err := p.dec.ReadToken()
	if err != nil {
		return nil, err
	}
	switch token.Kind() {
	case '{':
		return p.readObject(p.dec.InputOffset() - 1)
	case '[':
		return p.readArray(p.dec.InputOffset() - 1)
	case 'n':
		return types.NullValue, nil
	}
	return types.Bool(token.Bool()), nil
}

// readString reads an object key, or a value that is known to be a string.
func (p *parser) readString() (string, error) {
	quoted, err := p.dec.ReadValue()
	if err != nil {
		return "", err
	}
	if bytes.IndexByte(quoted, '\\') >= 0 {
		unquoted, err := jsontext.AppendUnquote(nil, quoted)
		return string(unquoted), err
	}
	end := int(p.dec.InputOffset())
	return p.text[end-len(quoted)+1 : end-1], nil
}

func (p *parser) readObject(start int64) (ref.Val, error) {
	base := len(p.members)
	for p.dec.PeekKind() != '}' {
		name, err := p.readString()
		if err != nil {
			return nil, err
		}
		value, err := p.readValue()
		if err != nil {
			return nil, err
		}
		p.members = append(p.members, member{name, value})
	}
	if _, err := p.dec.ReadToken(); err != nil {
		return nil, err
	}
	o := newObject(slices.Clone(p.members[base:]))
	o.raw, p.members = p.raw[start:p.dec.InputOffset()], p.members[:base]
	return o, nil
}

func (p *parser) readArray(start int64) (ref.Val, error) {
	var items []ref.Val
	for p.dec.PeekKind() != ']' {
		item, err := p.readValue()
		if err != nil {
			return nil, err
		}
		items = append(items, item)
	}
	_, err := p.dec.ReadToken()
	return &array{types.NewRefValList(types.DefaultTypeAdapter, items), items, p.raw[start:p.dec.InputOffset()]}, err
}
