package openapi

import (
	"bytes"
	"errors"
	"fmt"
	"maps"
	"mime/multipart"
	"net/textproto"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"github.com/getkin/kin-openapi/openapi3"

	"writ/events/mcpwire"
)

const (
	// maxURLBytes limits the encoded path and query of a request.
	maxURLBytes = 64 << 10
	// maxFormBytes limits an encoded form body, in which each array element repeats its field's name.
	maxFormBytes = 16 << 20
)

func newEncodedSizeError(maxBytes int) error {
	return fmt.Errorf("the encoded value is larger than the limit of %d KiB", maxBytes>>10)
}

// formWriter writes the name=value pairs of a query or of a URL-encoded body.
type formWriter struct {
	text     []byte
	maxBytes int
	// reservedNames has the lower-case names that a member of an exploded object must not have, because it would set another field.
	reservedNames map[string]bool
}

func (w *formWriter) appendPair(name, escapedValue string) error {
	if len(w.text) > 0 {
		w.text = append(w.text, '&')
	}
	if w.text = append(w.text, escapeText(name, "")+"="+escapedValue...); len(w.text) > w.maxBytes {
		return newEncodedSizeError(w.maxBytes)
	}
	return nil
}

// appendField appends value in the style s. As in RFC 6570, null and an empty array or object are omitted.
func (w *formWriter) appendField(name string, value []byte, s serialization) error {
	kind := getKind(value)
	switch {
	case isUndefined(value):
		return nil
	case s.IsJSON || s.Style == "" && kind == '{':
		return w.appendScalar(name, encodeAsJSONString(value), s)
	case kind != '[' && kind != '{':
		return w.appendScalar(name, value, s)
	case s.Style == openapi3.SerializationDeepObject:
		return w.appendDeepObject(name, value, s)
	case kind == '[' && (s.Explode || s.Style == ""):
		for _, element := range mcpwire.SplitArray(value) {
			if s.Style == "" && getKind(element) == '{' {
				element = encodeAsJSONString(element)
			}
			if err := w.appendScalar(name, element, s); err != nil {
				return err
			}
		}
		return nil
	case s.Explode:
		return w.appendExplodedObject(name, value, s)
	}
	delimiter := map[string]string{openapi3.SerializationForm: ",", openapi3.SerializationSpaceDelimited: "%20", openapi3.SerializationPipeDelimited: "%7C"}[s.Style]
	text, err := joinValue(value, s.escapeValue, delimiter, delimiter)
	if err != nil || text == "" && len(mcpwire.SplitArray(value)) == 0 {
		return err
	}
	return w.appendPair(name, text)
}

func (w *formWriter) appendScalar(name string, value []byte, s serialization) error {
	text, err := formatScalar(value)
	if err != nil {
		return err
	}
	return w.appendPair(name, s.escapeValue(text))
}

// checkKey rejects a caller's key that a server would parse as a nested field, which no rule would have read under that name.
func checkKey(key string) error {
	if key == "" || strings.ContainsAny(key, "[]") {
		return fmt.Errorf("the key %.60q is empty or contains a bracket", key)
	}
	return nil
}

// appendExplodedObject appends each member of the object value as a field of its own.
func (w *formWriter) appendExplodedObject(name string, value []byte, s serialization) error {
	for _, member := range mcpwire.Split(value) {
		if err := checkKey(member.Name); err != nil {
			return err
		}
		if w.reservedNames[strings.ToLower(member.Name)] && member.Name != name {
			return fmt.Errorf("the key %.60q is the name of another parameter, or is reserved", member.Name)
		}
		if getKind(member.Value) == '{' {
			return fmt.Errorf("the member %.60q is an object, which the style %s cannot encode", member.Name, s.Style)
		}
		if err := w.appendField(member.Name, member.Value, s); err != nil {
			return err
		}
	}
	return nil
}

// appendDeepObject appends name[key] for each member of value. OpenAPI leaves nested values undefined, so they follow the common
// convention name[key][0].
func (w *formWriter) appendDeepObject(name string, value []byte, s serialization) error {
	members := mcpwire.Split(value)
	for i, element := range mcpwire.SplitArray(value) {
		members = append(members, mcpwire.Member{Name: strconv.Itoa(i), Value: element})
	}
	for _, member := range members {
		if err := checkKey(member.Name); err != nil {
			return err
		}
		if len(name) > maxURLBytes {
			return newEncodedSizeError(maxURLBytes)
		}
		if err := w.appendField(name+"["+member.Name+"]", member.Value, s); err != nil {
			return err
		}
	}
	return nil
}

// listFormFields returns the members of a form body, after checking the keys that its schema does not declare.
func (b *body) listFormFields(value []byte) (mcpwire.Object, error) {
	if getKind(value) != '{' {
		return nil, errors.New("a form body must be an object")
	}
	fields := mcpwire.Split(value)
	for _, field := range fields {
		if name := strings.ToLower(field.Name); b.declaredNames[name] {
			continue
		} else if slices.Contains(reservedQueryNames, name) {
			return nil, fmt.Errorf("the key %q is reserved", field.Name)
		}
		if err := checkKey(field.Name); err != nil {
			return nil, err
		}
	}
	return fields, nil
}

func (b *body) encodeForm(value []byte) ([]byte, error) {
	fields, err := b.listFormFields(value)
	if err != nil {
		return nil, err
	}
	w := formWriter{maxBytes: maxFormBytes, reservedNames: maps.Clone(b.declaredNames)}
	for _, name := range reservedQueryNames {
		w.reservedNames[name] = true
	}
	for _, field := range fields {
		w.reservedNames[strings.ToLower(field.Name)] = true
	}
	for _, field := range fields {
		if err := w.appendField(field.Name, field.Value, b.Fields[field.Name]); err != nil {
			return nil, fmt.Errorf("field %.60q: %w", field.Name, err)
		}
	}
	return w.text, nil
}

// encodeMultipart returns a body with one part for each member of value, or for each element if the member is an array.
func (b *body) encodeMultipart(value []byte) (encoded []byte, contentType string, err error) {
	fields, err := b.listFormFields(value)
	if err != nil {
		return nil, "", err
	}
	var buffer bytes.Buffer
	w := multipart.NewWriter(&buffer)
	for _, field := range fields {
		elements := [][]byte{field.Value}
		if getKind(field.Value) == '[' && !b.Fields[field.Name].IsJSON {
			elements = mcpwire.SplitArray(field.Value)
		}
		for _, element := range slices.DeleteFunc(elements, isUndefined) {
			if err := b.writePart(w, field.Name, element); err != nil {
				return nil, "", fmt.Errorf("field %.60q: %w", field.Name, err)
			}
			if buffer.Len() > maxFormBytes {
				return nil, "", newEncodedSizeError(maxFormBytes)
			}
		}
	}
	err = w.Close()
	return buffer.Bytes(), w.FormDataContentType(), err
}

func (b *body) writePart(w *multipart.Writer, name string, value []byte) error {
	if strings.ContainsFunc(name, func(r rune) bool { return r == '"' || r == '\\' || unicode.IsControl(r) }) {
		return errors.New("the name of a part must not contain a quote, a backslash or a control character")
	}
	header := textproto.MIMEHeader{"Content-Disposition": {`form-data; name="` + name + `"`}}
	if kind := getKind(value); kind == '{' || kind == '[' || b.Fields[name].IsJSON {
		header.Set("Content-Type", jsonMediaType)
		value = encodeAsJSONString(value)
	} else if slices.Contains(b.Files, name) {
		header.Set("Content-Type", "application/octet-stream")
		header.Set("Content-Disposition", multipart.FileContentDisposition(name, name))
	}
	text, err := formatScalar(value)
	if err != nil {
		return err
	}
	part, err := w.CreatePart(header)
	if err == nil {
		_, err = part.Write([]byte(text))
	}
	return err
}
