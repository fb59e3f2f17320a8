package contentfilter

import (
	"bytes"
	"encoding/json/jsontext"
	"errors"
	"io"
	"sync"
)

// valueContext is the part of a document that a JSON value is in, which determines how a host treats the value.
type valueContext uint8

const (
	inResult    valueContext = iota // the result object itself
	inProtocol                      // content blocks and other fields that a host acts on
	inMeta                          // a _meta object
	inData                          // structured content and other JSON that a host only displays
	inArguments                     // a call's arguments
)

// field identifies a member name that MCP defines.
type field uint8

const (
	fieldOther field = iota
	fieldText
	fieldBinary
	fieldMediaType
	fieldURI
	fieldMeta
	fieldContent
	fieldStructured
	fieldIsError
	fieldResultType
	fieldOpaque
)

var protocolFields = [...]struct {
	name  string
	field field
}{
	{"text", fieldText}, {"data", fieldBinary}, {"blob", fieldBinary}, {"mimeType", fieldMediaType},
	{"uri", fieldURI}, {"url", fieldURI}, {"src", fieldURI}, {"_meta", fieldMeta}, {"content", fieldContent},
	{"structuredContent", fieldStructured}, {"isError", fieldIsError}, {"resultType", fieldResultType},
	{"nextCursor", fieldOpaque}, {"requestState", fieldOpaque},
}

// lookUpField matches name case-insensitively, as some clients' decoders do.
func lookUpField(name []byte) (f field, isExactCase bool) {
	for _, k := range &protocolFields {
		if len(name) >= len(k.name) && len(name) <= len(k.name)+3 && (name[0]|0x20 == k.name[0]|0x20 || name[0] >= 0x80) &&
			bytes.EqualFold(name, []byte(k.name)) {
			return k.field, string(name) == k.name
		}
	}
	return fieldOther, true
}

type span struct{ start, end int }

// walker makes one pass over one JSON document. It collects edits, and copies the source only if there are any.
type walker struct {
	*Filter
	src     []byte
	input   *bytes.Buffer
	dec     *jsontext.Decoder
	buf     []byte // scratch space for unquoted strings
	secrets []string

	isLookup, wrapsEvidence bool
	inBinary                bool // suppresses personal data rules, which binary data often matches by chance
	maxStringBytes          int
	visit                   func(name, text []byte) error // checks each string of a call's arguments

	walkState
}

// walkState accumulates the results of a walk.
type walkState struct {
	edits                              []edit
	redactionsByKind                   map[string]int
	isRelabelled, hasForgedMeta        bool
	isError, isIncomplete              bool
	contentSpan, structuredContentSpan span
	scanInputs                         [][]byte                // the input of the malware scanner
	searchedBytes                      [len(escapings) + 1]int // bytes searched by regular expressions, indexed by the number of remaining escapings
	unpackedBytes, entryCount          int
}

var walkerPool = sync.Pool{New: func() any {
	return &walker{input: new(bytes.Buffer), dec: new(jsontext.Decoder)}
}}

// allowInvalidUTF8 accepts the unpaired surrogates that JavaScript servers send when they truncate a string inside an emoji.
var allowInvalidUTF8 = jsontext.AllowInvalidUTF8(true)

func (f *Filter) newWalker(src []byte, callCredentials ...string) *walker {
	w := walkerPool.Get().(*walker)
	w.Filter, w.src = f, src
	w.secrets = append(append(w.secrets[:0], f.credentials...), f.listAddedCredentials()...)
	w.secrets = append(w.secrets, f.findAccountTokens(src)...)
	for _, c := range callCredentials {
		if c = trimAuthScheme(c); c != "" {
			w.secrets = append(w.secrets, c)
		}
	}
	*w.input = *bytes.NewBuffer(src) // The decoder reads a Buffer in place.
	w.dec.Reset(w.input, allowInvalidUTF8)
	return w
}

func (w *walker) releaseToPool() {
	if len(w.src) > 64<<10 {
		return // Pooling w would retain its large buffers.
	}
	*w = walker{input: w.input, dec: w.dec, buf: w.buf[:0], secrets: w.secrets[:0]}
	walkerPool.Put(w)
}

func (w *walker) offset() int { return int(w.dec.InputOffset()) }

func (w *walker) walkDocument(location valueContext) error {
	if location == inResult && w.dec.PeekKind() != '{' {
		return newRefusal("the result is not a JSON object: its first token has kind %s", w.dec.PeekKind())
	}
	if err := w.walkValue(location, nil); err != nil {
		return err
	}
	if len(bytes.TrimSpace(w.src[w.offset():])) > 0 {
		return io.ErrUnexpectedEOF
	}
	return nil
}

// readScalar reads a string, number or literal, and returns its range in w.src.
func (w *walker) readScalar() (span, error) {
	v, err := w.dec.ReadValue()
	return span{w.offset() - len(v), w.offset()}, err
}

// unquote returns the decoded string at s. The slice is valid until the next call.
func (w *walker) unquote(s span) []byte {
	inner := w.src[s.start+1 : s.end-1]
	if bytes.IndexByte(inner, '\\') < 0 {
		return inner
	}
	w.buf, _ = jsontext.AppendUnquote(w.buf[:0], w.src[s.start:s.end]) // The only error is invalid UTF-8, which is replaced.
	return w.buf
}

func (w *walker) walkValue(location valueContext, name []byte) error {
	kind := w.dec.PeekKind()
	if kind == '{' || kind == '[' {
		if _, err := w.dec.ReadToken(); err != nil {
			return err
		}
		if location != inArguments && w.dec.StackDepth() > w.cfg.MaxDepth {
			return newRefusal("the result is nested more than %d deep (results.max_depth)", w.cfg.MaxDepth)
		}
		if kind == '{' {
			return w.walkObject(location)
		}
		return w.walkArray(location, name)
	}
	s, err := w.readScalar()
	switch {
	case err != nil:
		return err
	case kind == '"' && location == inArguments:
		return w.visit(name, w.unquote(s))
	case kind == '"':
		return w.filterString(s, name, false)
	case kind == '0' && location != inArguments:
		return w.filterNumber(s, name)
	}
	return nil
}

func (w *walker) newRowLimitError() error {
	return newRefusal("the result has a list of more than %d rows (results.max_rows); request fewer rows", w.cfg.MaxRows)
}

func (w *walker) walkArray(location valueContext, name []byte) error {
	for rowCount := 0; w.dec.PeekKind() != ']'; rowCount++ {
		if rowCount == w.cfg.MaxRows && location != inArguments {
			return w.newRowLimitError()
		}
		if err := w.walkValue(location, name); err != nil {
			return err
		}
	}
	_, err := w.dec.ReadToken()
	return err
}

// contentBlock holds the ranges of the members of one object that are checked together.
type contentBlock struct{ text, binary, mediaType span }

func (w *walker) walkObject(location valueContext) error {
	var block contentBlock
	hasKeptMember, hasDroppedMember := false, false
	for w.dec.PeekKind() != '}' {
		memberStart := w.offset()
		key, err := w.readScalar()
		if err != nil {
			return err
		}
		name := w.unquote(key)
		if len(name) != key.end-key.start-2 {
			name = bytes.Clone(name)
		}
		if location == inMeta && len(name) >= 5 && bytes.EqualFold(name[:5], []byte("writ/")) {
			if err := w.dec.SkipValue(); err != nil {
				return err
			}
			w.replaceRange(span{memberStart, w.offset()}, nil)
			w.hasForgedMeta, hasDroppedMember = true, true
			continue
		}
		if hasDroppedMember && !hasKeptMember {
			w.replaceRange(span{memberStart, key.start}, nil) // Remove the comma after the dropped members.
		}
		hasKeptMember = true
		if err := w.walkMember(location, name, &block); err != nil {
			return err
		}
	}
	if _, err := w.dec.ReadToken(); err != nil {
		return err
	}
	return w.filterBlock(location, block)
}

func (w *walker) walkMember(location valueContext, name []byte, block *contentBlock) error {
	if location == inArguments {
		if err := w.visit(nil, name); err != nil {
			return err
		}
		return w.walkValue(location, name)
	}
	if found, err := w.findSensitiveText(nil, name); err != nil || len(found) > 0 {
		return errors.Join(err, refusal("a member name in the result contains text that must be redacted"))
	}
	f, isExactCase := lookUpField(name)
	isProtocol := location == inResult || location == inProtocol
	if isProtocol && !isExactCase && w.maxStringBytes == 0 {
		// name is a case variant of an entry of protocolFields, so it contains no data of the result.
		return newRefusal("the result has a protocol field name in the wrong letter case, so parsers could interpret it differently: %q", name)
	}
	switch kind := w.dec.PeekKind(); {
	case location == inResult && f >= fieldContent:
		return w.walkResultMember(f, name)
	case kind == '"' && (f == fieldText && isProtocol || f == fieldBinary || f == fieldMediaType):
		return w.walkBlockMember(f, name, isProtocol, block)
	case kind == '"' && f == fieldURI && isProtocol:
		return w.filterLink(name)
	case isProtocol && f == fieldMeta:
		return w.walkValue(inMeta, name)
	case isProtocol && f != fieldStructured && f != fieldBinary:
		return w.walkValue(inProtocol, name)
	}
	return w.walkValue(inData, name)
}

func (w *walker) walkBlockMember(f field, name []byte, isProtocol bool, block *contentBlock) error {
	s, err := w.readScalar()
	switch {
	case err != nil:
		return err
	case f == fieldText:
		block.text = s
	case f == fieldMediaType:
		block.mediaType = s
	case block.binary != span{} && isProtocol:
		return refusal("a content block has both data and blob, expected at most one binary member")
	case block.binary != span{}:
		return w.filterString(s, name, false)
	default:
		block.binary = s
	}
	return nil
}

// walkResultMember reads a member that MCP defines only at the top level of a result.
func (w *walker) walkResultMember(f field, name []byte) error {
	kind := w.dec.PeekKind()
	start := len(w.src) - len(bytes.TrimLeft(w.src[w.offset():], ": \t\r\n"))
	if f == fieldOpaque && kind == '"' {
		// A cursor is often a signed token that the client must return unchanged, so it is never redacted.
		s, err := w.readScalar()
		if err == nil && w.containsCredential(w.unquote(s)) {
			return refusal("the result's cursor contains one of the upstream's credentials")
		}
		return err
	}
	location := inData
	if f == fieldContent {
		location = inProtocol
	}
	if err := w.walkValue(location, name); err != nil {
		return err
	}
	s := span{start, w.offset()}
	switch {
	case f == fieldContent && kind == '[':
		w.contentSpan = s
	case f == fieldStructured:
		w.structuredContentSpan = s
	case f == fieldIsError:
		w.isError = kind == 't'
	case f == fieldResultType:
		v := string(w.src[s.start:s.end])
		w.isIncomplete = v == `"input_required"` || v == `"task"`
	}
	return nil
}

// filterLink checks a URI that a host may open against the egress policy.
func (w *walker) filterLink(name []byte) error {
	s, err := w.readScalar()
	if err != nil {
		return err
	}
	if reason := w.egress.checkLink(string(w.unquote(s))); reason != "" {
		return newRefusal("the result links to %s", reason)
	}
	return w.filterString(s, name, false)
}

// checkRows applies the row limit to text if text is JSON.
func (w *walker) checkRows(text []byte) error {
	if kind := jsontext.Value(text).Kind(); kind != '[' && kind != '{' {
		return nil
	}
	for dec := jsontext.NewDecoder(bytes.NewBuffer(text), allowInvalidUTF8, jsontext.AllowDuplicateNames(true)); ; {
		if _, err := dec.ReadToken(); err != nil {
			return nil // End of input, or text is not valid JSON.
		}
		if kind, rowCount := dec.StackIndex(dec.StackDepth()); kind == '[' && rowCount > int64(w.cfg.MaxRows) {
			return w.newRowLimitError()
		}
	}
}
