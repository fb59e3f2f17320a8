package expr

import (
	"slices"

	"cel.dev/cel-go/common/ast"
	"cel.dev/cel-go/common/operators"
)

// HasOrderedComparison reports whether p applies <, <=, > or >= to a value that is computed from variable.
func (p *Program) HasOrderedComparison(variable string) bool {
	return hasOrderedComparison(p.tree, variable, false)
}

// hasOrderedComparison reports whether e refers to variable inside an ordered comparison. isOperand is true if e is inside one.
func hasOrderedComparison(e ast.Expr, variable string, isOperand bool) bool {
	switch e.AsCall().FunctionName() {
	case operators.Less, operators.LessEquals, operators.Greater, operators.GreaterEquals:
		isOperand = true
	}
	children := listChildren(e)
	if e.Kind() == ast.SelectKind {
		children = append(children, e.AsSelect().Operand())
	} else if loop := e.AsComprehension(); e.Kind() == ast.ComprehensionKind {
		children = append(children, loop.IterRange(), loop.AccuInit(), loop.LoopStep(), loop.Result())
	}
	return isOperand && e.AsIdent() == variable ||
		slices.ContainsFunc(children, func(child ast.Expr) bool { return hasOrderedComparison(child, variable, isOperand) })
}
