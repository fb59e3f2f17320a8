package retail

import (
	"encoding/json/v2"
	"errors"
	"fmt"
	"go/constant"
	"go/token"
	"go/types"
	"regexp"
	"strconv"
	"strings"
)

func encodeJSON[T any](v T) (string, error) {
	data, err := json.Marshal(v, json.Deterministic(true))
	return string(data), err
}

func encodeRecord[T any](records map[string]T, recordType, id string) (string, error) {
	record, ok := records[id]
	if !ok {
		return "", fmt.Errorf("%s %.80q does not exist", recordType, id)
	}
	return encodeJSON(record)
}

// findUser returns the smallest ID among the matching users, so that the result is deterministic.
func (s *Shop) findUser(match func(User) bool) (id string, err error) {
	for _, user := range s.current.Users {
		if match(user) && (id == "" || user.ID < id) {
			id = user.ID
		}
	}
	if id == "" {
		return "", errors.New("no customer matches the search") // The search terms are omitted, because they are personal data.
	}
	return id, nil
}

func (s *Shop) findUserByEmail(a arguments) (string, error) {
	return s.findUser(func(u User) bool { return strings.EqualFold(u.Email, a.Email) })
}

func (s *Shop) findUserByName(a arguments) (string, error) {
	return s.findUser(func(u User) bool {
		return strings.EqualFold(u.Name.First, a.FirstName) && strings.EqualFold(u.Name.Last, a.LastName) && u.Address.Zip == a.Zip
	})
}

func (s *Shop) getItemDetails(a arguments) (string, error) {
	for _, p := range s.products {
		if v, ok := p.Variants[a.ItemID]; ok {
			return encodeJSON(v)
		}
	}
	return "", fmt.Errorf("item %.80q does not exist", a.ItemID)
}

func (s *Shop) listProductTypes(arguments) (string, error) {
	idsByName := map[string]string{}
	for _, p := range s.products {
		idsByName[p.Name] = p.ID
	}
	return encodeJSON(idsByName)
}

// evaluateExpression evaluates a.Expression as a Go constant expression. Every number is converted to a float, to avoid integer
// division.
func evaluateExpression(_ *Shop, a arguments) (string, error) {
	if invalidText := strings.Trim(a.Expression, "0123456789+-*/(). "); invalidText != "" {
		return "", fmt.Errorf("the expression may contain only digits, decimal points, spaces, parentheses and the operators + - * /, got %.1q", invalidText)
	}
	// Spaces around each slash prevent // and /* from starting a comment.
	source := regexp.MustCompile(`[0-9.]+`).ReplaceAllString(strings.ReplaceAll(a.Expression, "/", " / "), "${0}e0")
	result, err := types.Eval(token.NewFileSet(), nil, token.NoPos, source)
	if err != nil {
		return "", fmt.Errorf("evaluate the expression: %w", err)
	}
	if result.Value == nil {
		return "", fmt.Errorf("the expression is not a constant: got a value of type %v", result.Type)
	}
	value, _ := constant.Float64Val(result.Value) // The nearest float64 is precise enough.
	text := strconv.FormatFloat(roundToCents(value), 'f', -1, 64)
	if !strings.Contains(text, ".") {
		text += ".0"
	}
	return text, nil
}
