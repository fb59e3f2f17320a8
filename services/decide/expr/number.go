package expr

import (
	"bytes"
	"cmp"
	"encoding/json/jsontext"
	"errors"
	"fmt"
	"math/big"
	"reflect"
	"strconv"
	"strings"

	"cel.dev/cel-go/common/operators"
	"cel.dev/cel-go/common/types"
	"cel.dev/cel-go/common/types/ref"
	"github.com/cockroachdb/apd/v3"

	"writ/events/canon"
)

// MaxDigits is the maximum number of digits, and the maximum absolute exponent, of a number in arithmetic.
const MaxDigits = 400

// decimal holds the canonical JSON of a number, or "n/d" for a fraction whose decimal expansion does not terminate.
//
// Each number has exactly one representation, which makes CEL's own equality exact: an Int if it is an integer in
// range, a Double if it has a fractional part and the double prints as the same digits, and otherwise a decimal.
type decimal string

var errNumberTooLong = fmt.Errorf("a number has more than %d digits, or an exponent beyond that limit", MaxDigits)

func (d decimal) Equal(other ref.Val) ref.Val               { return types.Bool(other == d) }
func (d decimal) Type() ref.Type                            { return types.DoubleType }
func (d decimal) Value() any                                { return d }
func (d decimal) ConvertToType(t ref.Type) ref.Val          { return convertToType(d, t) }
func (d decimal) ConvertToNative(reflect.Type) (any, error) { return nil, errors.ErrUnsupported }

func (d decimal) checkBounds() error {
	digits, exponentText, _ := strings.Cut(string(d), "e")
	exponent, _ := strconv.Atoi(exponentText) // An absent exponent yields 0.
	if len(digits) > MaxDigits || max(exponent, -exponent) > MaxDigits {
		return errNumberTooLong
	}
	return nil
}

func isNumber(v ref.Val) bool {
	switch v.(type) {
	case types.Int, types.Double, decimal:
		return true
	}
	return false
}

// parseNumber parses a valid JSON number.
func parseNumber(literal []byte) (ref.Val, error) {
	canonical, err := canon.AppendNumber(make([]byte, 0, 32), literal)
	if err != nil {
		return nil, err
	}
	if bytes.IndexByte(canonical, '.') < 0 && bytes.IndexByte(canonical, 'e') < 0 {
		if i, err := strconv.ParseInt(string(canonical), 10, 64); err == nil {
			return types.Int(i), nil
		}
		return decimal(canonical), nil
	}
	f, err := strconv.ParseFloat(string(canonical), 64)
	if canon.IsSimpleNumber(canonical) || err == nil && max(f, -f) < 1<<53 && string(jsontext.AppendFloat(make([]byte, 0, 32), f, 64)) == string(canonical) {
		return types.Double(f), nil
	}
	return decimal(canonical), nil
}

// toNumber converts a number, or a decimal string such as "12.50", to a number. Any other value yields a CEL error.
func toNumber(v ref.Val) ref.Val {
	if isNumber(v) {
		return v
	}
	s, ok := v.(types.String)
	if !ok {
		return types.NewErr("the value is %s, not a number", describeType(v))
	}
	if len(s) > 2*MaxDigits {
		return types.WrapErr(errNumberTooLong)
	}
	d, _, err := apd.NewFromString(string(s))
	if err != nil || d.Form != apd.Finite || !jsontext.Value(d.Text('e')).IsValid() {
		return types.NewErr("the string is not a decimal number")
	}
	return wrapResult(parseNumber([]byte(d.Text('e'))))
}

func wrapResult(v ref.Val, err error) ref.Val {
	if err != nil {
		return types.WrapErr(err)
	}
	return v
}

// formatNumber formats v as canonical JSON. A non-terminating fraction is rounded away from zero to 34 digits, so that a cost is
// never underestimated.
func formatNumber(v ref.Val) string {
	switch v := v.(type) {
	case types.Int:
		return strconv.FormatInt(int64(v), 10)
	case types.Double:
		return string(jsontext.AppendFloat(make([]byte, 0, 32), float64(v), 64))
	}
	canonical := string(v.(decimal))
	numerator, denominator, isFraction := strings.Cut(canonical, "/")
	if !isFraction {
		return canonical
	}
	// None of these calls can fail: both parts are bounded integers, and the denominator is not zero.
	n, _, _ := apd.NewFromString(numerator)
	d, _, _ := apd.NewFromString(denominator)
	context := apd.BaseContext.WithPrecision(34)
	context.Rounding = apd.RoundUp
	_, _ = context.Quo(n, n, d)
	out, _ := canon.AppendNumber(nil, []byte(n.Text('e')))
	return string(out)
}

func toRational(v ref.Val) (*big.Rat, error) {
	switch v := v.(type) {
	case types.Int:
		return new(big.Rat).SetInt64(int64(v)), nil
	case decimal:
		if err := v.checkBounds(); err != nil {
			return nil, err
		}
		r, _ := new(big.Rat).SetString(string(v))
		return r, nil
	}
	r, _ := new(big.Rat).SetString(formatNumber(v))
	return r, nil
}

func fromRational(r *big.Rat) ref.Val {
	if fractionDigits, terminates := r.FloatPrec(); terminates {
		return wrapResult(parseNumber([]byte(r.FloatString(fractionDigits))))
	}
	return decimal(r.String())
}

func compareNumbers(a, b ref.Val) ref.Val {
	_, isDecimalA := a.(decimal)
	_, isDecimalB := b.(decimal)
	if !isDecimalA && !isDecimalB {
		if x, ok := a.(types.Int); ok {
			return x.Compare(b)
		}
		return a.(types.Double).Compare(b)
	}
	x, errX := toRational(a)
	y, errY := toRational(b)
	if err := cmp.Or(errX, errY); err != nil {
		return types.WrapErr(err)
	}
	return types.Int(x.Cmp(y))
}

// applyExactArithmetic applies an arithmetic operator to two numbers without rounding.
func applyExactArithmetic(operator string, a, b ref.Val) ref.Val {
	_, isIntA := a.(types.Int)
	_, isIntB := b.(types.Int)
	if isIntA && isIntB && operator != operators.Divide {
		if v := applyStandardArithmetic(operator, a, b); !types.IsError(v) {
			return v
		}
	}
	x, errX := toRational(a)
	y, errY := toRational(b)
	switch err := cmp.Or(errX, errY); {
	case err != nil:
		return types.WrapErr(err)
	case operator == operators.Add:
		return fromRational(x.Add(x, y))
	case operator == operators.Subtract:
		return fromRational(x.Sub(x, y))
	case operator == operators.Multiply:
		return fromRational(x.Mul(x, y))
	case y.Sign() == 0:
		return types.NewErr("division by zero")
	case operator == operators.Divide:
		return fromRational(x.Quo(x, y))
	}
	quotient := truncateRational(new(big.Rat).Quo(x, y))
	return fromRational(x.Sub(x, y.Mul(y, quotient)))
}

func truncateRational(r *big.Rat) *big.Rat { return r.SetInt(new(big.Int).Quo(r.Num(), r.Denom())) }
