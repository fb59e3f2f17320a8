package expr

import (
	"cel.dev/cel-go/common/ast"
	"cel.dev/cel-go/common/types"
	"cel.dev/cel-go/common/types/ref"
	"cel.dev/cel-go/common/types/traits"
)

// containerFunction checks the operand of a presence test: has(x.f), x.?f, x[?i], or a selection on an optional.
const containerFunction = "@container"

// rewritePresenceOperand rewrites operand and wraps it in a call of containerFunction.
func (r *rewriter) rewritePresenceOperand(operand ast.Expr) ast.Expr {
	return r.NewCall(r.allocateID(), containerFunction, r.rewriteExpr(operand))
}

// isOptional reports whether the checker gave e an optional type.
func (r *rewriter) isOptional(e ast.Expr) bool {
	return r.checked.GetType(e.ID()).TypeName() == types.OptionalType.TypeName()
}

// requireContainer returns an error unless value is an object, a list or null, which is treated as an empty object. Standard CEL
// reports every field of a string as absent, so a deny rule would miss an object that the caller sent as JSON text.
func requireContainer(value ref.Val) ref.Val {
	switch typed := value.(type) {
	case traits.Mapper, traits.Lister:
		return value
	case types.Null:
		return &object{}
	case *types.Optional:
		if !typed.HasValue() {
			return value
		}
		inner := requireContainer(typed.GetValue())
		if types.IsError(inner) {
			return inner
		}
		return types.OptionalOf(inner)
	}
	return types.NewErr("cannot test for a field of %s; expected an object", describeType(value))
}
