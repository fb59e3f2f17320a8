package expr

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"cel.dev/cel-go/common/ast"
	"cel.dev/cel-go/common/operators"
	"cel.dev/cel-go/common/types"

	"writ/services/config"
)

// Scope maps the variables that are available to an expression to their shapes.
type Scope map[string]Shape

// WithVariable returns a copy of s that also has variable.
func (s Scope) WithVariable(variable string, shape Shape) Scope {
	extended := make(Scope, len(s)+1)
	maps.Copy(extended, s)
	extended[variable] = shape
	return extended
}

// checkExpr returns the shape of the value of e, or the first error in e.
func (s Scope) checkExpr(e ast.Expr) (Shape, error) {
	operand, name, usesDot := splitSelection(e)
	switch {
	case e.Kind() == ast.IdentKind:
		shape, ok := s[e.AsIdent()]
		if _, isVariable := getVariables()[e.AsIdent()]; isVariable && !ok {
			return nil, fmt.Errorf("the variable %s is not available here; use one of %s", e.AsIdent(), strings.Join(slices.Sorted(maps.Keys(s)), ", "))
		}
		return shape, nil
	case operand != nil:
		shape, err := s.checkExpr(operand)
		if name == wildcard {
			_, errIndex := s.checkExpr(e.AsCall().Args()[1])
			return shape.resolveItems(), cmp.Or(err, errIndex)
		}
		if err != nil {
			return nil, err
		}
		if shape, err = shape.resolveField(cmp.Or(formatSelector(operand), "the value"), name, usesDot); e.AsSelect().IsTestOnly() {
			return nil, err
		}
		return shape, err
	case e.Kind() == ast.ComprehensionKind:
		return s.checkLoop(e.AsComprehension())
	}
	var shapes []Shape
	for _, child := range listChildren(e) {
		shape, err := s.checkExpr(child)
		if err != nil {
			return nil, err
		}
		shapes = append(shapes, shape)
	}
	return nil, checkComparison(e.AsCall(), shapes)
}

func (s Scope) checkLoop(c ast.ComprehensionExpr) (Shape, error) {
	rangeShape, err := s.checkExpr(c.IterRange())
	initialShape, errInit := s.checkExpr(c.AccuInit())
	var item Shape
	if !rangeShape.allowsValue(&object{}, false) {
		item = rangeShape.resolveItems() // A loop over an object iterates over its keys instead.
	}
	loopScope := s.WithVariable(c.IterVar(), item)
	if !strings.HasPrefix(c.AccuVar(), "@") {
		loopScope[c.AccuVar()] = initialShape
	}
	_, errStep := loopScope.checkExpr(c.LoopStep())
	_, errResult := loopScope.checkExpr(c.Result())
	if !isFilter(c) {
		rangeShape = nil
	}
	return rangeShape, cmp.Or(err, errInit, errStep, errResult)
}

// checkComparison rejects a comparison with a literal whose result the schema already determines, because such a condition could
// never restrict anything.
func checkComparison(call ast.CallExpr, shapes []Shape) error {
	switch function, args := call.FunctionName(), call.Args(); function {
	case operators.Equals, operators.NotEquals, operators.Less, operators.LessEquals, operators.Greater, operators.GreaterEquals:
		exact := function == operators.Equals || function == operators.NotEquals
		return cmp.Or(checkLiteral(args[0], shapes[0], args[1], exact), checkLiteral(args[1], shapes[1], args[0], exact))
	case operators.In:
		for _, item := range args[1].AsList().Elements() {
			if err := checkLiteral(args[0], shapes[0], item, true); err != nil {
				return err
			}
		}
	}
	return nil
}

func checkLiteral(field ast.Expr, shape Shape, literal ast.Expr, exact bool) error {
	v := literal.AsLiteral()
	if literal.Kind() != ast.LiteralKind || v == types.NullValue || shape.allowsValue(v, exact) {
		return nil
	}
	name := cmp.Or(formatSelector(field), "the field")
	if !shape.allowsValue(v, false) {
		return fmt.Errorf("%s is never %s, according to its schema; compare it with a value of its own type, or convert it with double() or string()", name, describeType(v))
	}
	literalText := fmt.Sprint(v.Value())
	return fmt.Errorf("%s is never %q, according to its schema; %s", name, literalText, config.SuggestName(literalText, shape.listEnumValues(), "use one of the values that the schema lists"))
}
