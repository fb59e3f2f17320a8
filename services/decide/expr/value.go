package expr

import (
	"encoding/json/jsontext"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"time"

	"cel.dev/cel-go/common/types"
	"cel.dev/cel-go/common/types/ref"
	"cel.dev/cel-go/common/types/traits"

	"writ/events/canon"
)

// array is a JSON array with its source bytes.
type array struct {
	traits.Lister
	items []ref.Val
	raw   []byte
}

// object is a JSON object as a CEL map. Unlike CEL's own maps it iterates in key order, so that decisions are reproducible.
type object struct {
	members []member
	raw     []byte // nil if an expression built it
}

type member struct {
	name  string
	value ref.Val
}

func newObject(members []member) *object {
	slices.SortFunc(members, func(a, b member) int { return strings.Compare(a.name, b.name) })
	return &object{members: members}
}

// findMember returns the value of the member called name, or nil if v is not an object or has no such member.
func findMember(v ref.Val, name string) ref.Val {
	members := getMembers(v)
	if i, ok := slices.BinarySearchFunc(members, name, func(m member, name string) int { return strings.Compare(m.name, name) }); ok {
		return members[i].value
	}
	return nil
}

func getMembers(v ref.Val) []member {
	if o, ok := v.(*object); ok {
		return o.members
	}
	return nil
}

func getItems(v ref.Val) []ref.Val {
	if a, ok := v.(*array); ok {
		return a.items
	}
	return nil
}

func (o *object) Find(key ref.Val) (ref.Val, bool) {
	name, ok := key.(types.String)
	if !ok {
		return nil, false
	}
	v := findMember(o, string(name))
	return v, v != nil
}

func (o *object) Get(key ref.Val) ref.Val {
	if v, ok := o.Find(key); ok {
		return v
	}
	return types.NewErr("no such key: %v", key)
}

func (o *object) Contains(key ref.Val) ref.Val {
	_, ok := o.Find(key)
	return types.Bool(ok)
}

func (o *object) Iterator() traits.Iterator {
	names := make([]string, len(o.members))
	for i, m := range o.members {
		names[i] = m.name
	}
	return types.NewStringList(types.DefaultTypeAdapter, names).Iterator()
}

func (o *object) Equal(other ref.Val) ref.Val {
	otherObject, ok := other.(*object)
	return types.Bool(ok && slices.EqualFunc(o.members, otherObject.members, func(a, b member) bool {
		return a.name == b.name && types.Equal(a.value, b.value) == types.True
	}))
}

func (o *object) Size() ref.Val                             { return types.Int(len(o.members)) }
func (o *object) Type() ref.Type                            { return types.MapType }
func (o *object) Value() any                                { return o }
func (o *object) ConvertToType(t ref.Type) ref.Val          { return convertToType(o, t) }
func (o *object) ConvertToNative(reflect.Type) (any, error) { return nil, errors.ErrUnsupported }

func convertToType(v ref.Val, to ref.Type) ref.Val {
	if to == types.TypeType {
		return v.Type().(ref.Val)
	}
	return types.NewErr("%s cannot be converted to a %s", describeType(v), to.TypeName())
}

// describeType returns the type of v for error messages, which never include the value.
func describeType(v ref.Val) string {
	switch {
	case isNumber(v):
		return "a number"
	case v == types.NullValue:
		return "null"
	case v.Type() == types.MapType:
		return "an object"
	}
	return "a " + strings.ToLower(strings.TrimPrefix(v.Type().TypeName(), "google.protobuf."))
}

func formatID(v ref.Val) (string, error) {
	switch v := v.(type) {
	case types.String:
		if v == "" {
			return "", errors.New("the value is empty, expected a non-empty string or a number")
		}
		return string(v), nil
	case types.Int, types.Double, decimal:
		return formatNumber(v), nil
	case *types.Err:
		return "", v
	}
	return "", fmt.Errorf("the value is %s, not a string or a number", describeType(v))
}

func appendJSON(dst []byte, v ref.Val) (_ []byte, err error) {
	if len(dst) > canon.MaxBytes {
		return nil, fmt.Errorf("the value is longer than %d bytes", canon.MaxBytes)
	}
	switch v := v.(type) {
	case types.String:
		return jsontext.AppendQuote(dst, string(v))
	case types.Int, types.Double, decimal:
		return append(dst, formatNumber(v)...), nil
	case types.Bool:
		return strconv.AppendBool(dst, bool(v)), nil
	case types.Null:
		return append(dst, "null"...), nil
	case types.Timestamp:
		return jsontext.AppendQuote(dst, v.UTC().Format(time.RFC3339Nano))
	case *array:
		return append(dst, v.raw...), nil
	case *object:
		return v.appendJSON(dst)
	case traits.Lister:
		dst = append(dst, '[')
		for i := types.Int(0); i < v.Size().(types.Int) && err == nil; i++ {
			if i > 0 {
				dst = append(dst, ',')
			}
			dst, err = appendJSON(dst, v.Get(i))
		}
		return append(dst, ']'), err
	case *types.Err:
		return nil, v
	}
	return nil, fmt.Errorf("%s cannot be represented in JSON", describeType(v))
}

func (o *object) appendJSON(dst []byte) (_ []byte, err error) {
	if o.raw != nil {
		return append(dst, o.raw...), nil
	}
	dst = append(dst, '{')
	for i, m := range o.members {
		if i > 0 {
			dst = append(dst, ',')
		}
		if dst, err = jsontext.AppendQuote(dst, m.name); err != nil {
			return nil, err
		}
		if dst, err = appendJSON(append(dst, ':'), m.value); err != nil {
			return nil, err
		}
	}
	return append(dst, '}'), nil
}
