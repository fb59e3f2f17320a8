package ingress

import (
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"fmt"
	"reflect"

	"writ/events/canon"
)

// DescribeDecodeError returns the cause of err, an error from decoding a request, as a detail for the caller.
// For a JSON error, the detail has the path of the invalid value and omits the names of Go types.
func DescribeDecodeError(err error) string {
	detail := err.Error()
	if syntaxErr, ok := errors.AsType[*jsontext.SyntacticError](err); ok {
		detail = fmt.Sprintf("not valid JSON at byte %d (path %.100q): %v", syntaxErr.ByteOffset, syntaxErr.JSONPointer, syntaxErr.Err)
	} else if semanticErr, ok := errors.AsType[*json.SemanticError](err); ok && errors.Is(err, json.ErrUnknownName) {
		detail = fmt.Sprintf("unknown name %.80q at %q", semanticErr.JSONPointer.LastToken(), semanticErr.JSONPointer)
	} else if ok {
		detail = fmt.Sprintf("the value at %q has the wrong type", semanticErr.JSONPointer)
		if semanticErr.GoType != nil && semanticErr.GoType.Kind() == reflect.String {
			detail += ": expected a string, in quotes"
		}
	}
	return canon.EscapeInvisible(canon.Truncate(detail, 300))
}
