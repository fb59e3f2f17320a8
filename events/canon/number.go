package canon

import (
	"bytes"
	"errors"
	"strconv"
)

// AppendNumber appends the canonical form of literal, which must be a valid JSON number: all its significant digits, formatted as
// ECMAScript does. It fails only if the exponent does not fit in 32 bits.
func AppendNumber(dst, literal []byte) ([]byte, error) {
	if IsSimpleNumber(literal) {
		return append(dst, literal...), nil
	}
	mantissa, negative := bytes.CutPrefix(literal, []byte("-"))
	var exponent int64
	var exponentText []byte
	if i := bytes.IndexAny(mantissa, "eE"); i >= 0 {
		mantissa, exponentText = mantissa[:i], mantissa[i+1:]
	}
	integerPart, fraction, _ := bytes.Cut(mantissa, []byte("."))
	digits := append(append(make([]byte, 0, 40), integerPart...), fraction...)
	digits = bytes.TrimLeft(digits, "0")
	if len(digits) == 0 {
		return append(dst, '0'), nil
	}
	var err error
	if exponentText != nil {
		exponent, err = strconv.ParseInt(string(exponentText), 10, 32)
	}
	// The value is 0.digits × 10^decimalPoint.
	decimalPoint := exponent + int64(len(digits)-len(fraction))
	if err != nil || int64(int32(decimalPoint-1)) != decimalPoint-1 {
		// literal is omitted: it may be part of a call's arguments.
		return dst, errors.New("a number's exponent must fit in a signed 32-bit integer, and is out of range")
	}
	if negative {
		dst = append(dst, '-')
	}
	return appendFormatted(dst, bytes.TrimRight(digits, "0"), decimalPoint), nil
}

// IsSimpleNumber reports whether literal, which must be a valid JSON number, is at least 1, is already canonical, and has few
// enough digits for an int64 or a float64 to represent it without loss.
func IsSimpleNumber(literal []byte) bool {
	const maxLength = 15
	if len(literal) > maxLength || literal[0] < '1' {
		return false
	}
	for _, c := range literal {
		if c > '9' || c == '.' && literal[len(literal)-1] == '0' {
			return false
		}
	}
	return true
}

func appendFormatted(dst, digits []byte, decimalPoint int64) []byte {
	const zeros = "000000000000000000000"
	digitCount := int64(len(digits))
	switch {
	case digitCount <= decimalPoint && decimalPoint <= 21:
		return append(append(dst, digits...), zeros[:decimalPoint-digitCount]...)
	case 0 < decimalPoint && decimalPoint <= 21:
		return append(append(append(dst, digits[:decimalPoint]...), '.'), digits[decimalPoint:]...)
	case -6 < decimalPoint && decimalPoint <= 0:
		return append(append(append(dst, "0."...), zeros[:-decimalPoint]...), digits...)
	}
	dst = append(dst, digits[0])
	if digitCount > 1 {
		dst = append(append(dst, '.'), digits[1:]...)
	}
	dst = append(dst, 'e')
	if decimalPoint > 0 {
		dst = append(dst, '+')
	}
	return strconv.AppendInt(dst, decimalPoint-1, 10)
}
