package expr

import (
	"errors"
	"fmt"
	"regexp"
	"regexp/syntax"
	"slices"
	"strconv"
	"sync"

	"cel.dev/cel-go/common/ast"
	"cel.dev/cel-go/common/operators"
	"cel.dev/cel-go/common/overloads"
	"cel.dev/cel-go/common/types"
)

// rewriter converts a type-checked expression to its executable form, which has exact literals, ordered objects, and a cost node
// on every operand and loop iteration. The copy preserves node IDs, which key the checker's type and reference maps.
type rewriter struct {
	ast.ExprFactory
	source  []rune
	checked *ast.AST
	lastID  int64
	err     error
}

func rewriteAST(source string, checked *ast.AST) (*ast.AST, error) {
	r := rewriter{ExprFactory: ast.NewExprFactory(), source: []rune(source), checked: checked, lastID: ast.MaxID(checked)}
	root := r.wrapInCostNode(r.rewriteExpr(checked.Expr()), -1)
	return ast.NewCheckedAST(ast.NewAST(root, checked.SourceInfo()), checked.TypeMap(), checked.ReferenceMap()), r.err
}

func (r *rewriter) allocateID() int64 {
	r.lastID++
	return r.lastID
}

func (r *rewriter) wrapInCostNode(e ast.Expr, rate int) ast.Expr {
	return r.NewCall(r.allocateID(), costFunction, e, r.NewLiteral(r.allocateID(), types.Int(rate)))
}

func (r *rewriter) rewriteExpr(e ast.Expr) ast.Expr {
	switch e.Kind() {
	case ast.LiteralKind:
		return r.rewriteLiteral(e)
	case ast.CallKind:
		return r.rewriteCall(e.ID(), e.AsCall())
	case ast.SelectKind:
		s := e.AsSelect()
		if s.IsTestOnly() {
			return r.NewPresenceTest(e.ID(), r.rewritePresenceOperand(s.Operand()), s.FieldName())
		}
		if r.isOptional(s.Operand()) {
			return r.NewSelect(e.ID(), r.rewritePresenceOperand(s.Operand()), s.FieldName())
		}
		return r.NewSelect(e.ID(), r.rewriteExpr(s.Operand()), s.FieldName())
	case ast.ListKind:
		var items []ast.Expr
		for _, item := range e.AsList().Elements() {
			items = append(items, r.rewriteExpr(item))
		}
		return r.NewList(e.ID(), items, e.AsList().OptionalIndices())
	case ast.MapKind:
		var entries []ast.EntryExpr
		for _, entry := range e.AsMap().Entries() {
			m := entry.AsMapEntry()
			entries = append(entries, r.NewMapEntry(entry.ID(), r.rewriteOperand(m.Key(), 1), r.rewriteExpr(m.Value()), m.IsOptional()))
		}
		return r.NewCall(r.allocateID(), objectFunction, r.NewMap(e.ID(), entries))
	case ast.ComprehensionKind:
		c := e.AsComprehension()
		return r.NewComprehension(e.ID(), r.rewriteOperand(c.IterRange(), 1), c.IterVar(), c.AccuVar(), r.rewriteExpr(c.AccuInit()),
			r.rewriteExpr(c.LoopCondition()), r.wrapInCostNode(r.rewriteExpr(c.LoopStep()), -countSteps(c.LoopStep())), r.rewriteExpr(c.Result()))
	case ast.StructKind:
		r.err = fmt.Errorf("message types are not supported; write an object as {\"name\": value} instead of the type %.80q", e.AsStruct().TypeName())
	}
	return e
}

// countSteps returns the cost of e, excluding the cost nodes inside it.
func countSteps(e ast.Expr) (steps int) {
	ast.PostOrderVisit(e, ast.NewExprVisitor(func(e ast.Expr) {
		s, _ := extractStringLiteral(e)
		steps += 1 + len(s)/bytesPerStep
	}))
	return steps
}

func (r *rewriter) rewriteCall(id int64, rewriteCall ast.CallExpr) ast.Expr {
	if hasTimeZoneArgument(rewriteCall) {
		return r.rewriteTimeZoneCall(id, rewriteCall)
	}
	rate := 1
	switch name := rewriteCall.FunctionName(); name {
	case operators.LogicalAnd, operators.LogicalOr, operators.LogicalNot, operators.Conditional, operators.NotStrictlyFalse:
		rate = 0
	case operators.Index, operators.OptIndex, operators.OptSelect:
		if container := rewriteCall.Args()[0]; name != operators.Index || r.isOptional(container) {
			return r.NewCall(id, name, r.rewritePresenceOperand(container), r.rewriteExpr(rewriteCall.Args()[1]))
		}
		rate = 0
	case overloads.Matches:
		rate = r.computePatternCost(rewriteCall.Args()[len(rewriteCall.Args())-1])
	}
	var args []ast.Expr
	for _, arg := range rewriteCall.Args() {
		args = append(args, r.rewriteOperand(arg, rate))
	}
	if rewriteCall.IsMemberFunction() {
		return r.NewMemberCall(id, rewriteCall.FunctionName(), r.rewriteOperand(rewriteCall.Target(), rate), args...)
	}
	return r.NewCall(id, rewriteCall.FunctionName(), args...)
}

func (r *rewriter) rewriteOperand(e ast.Expr, rate int) ast.Expr {
	e = r.rewriteExpr(e)
	isAccumulator := e.Kind() == ast.IdentKind && e.AsIdent() == r.AccuIdentName()
	if rate == 0 || isAccumulator || isConstant(e) {
		return e
	}
	return r.wrapInCostNode(e, rate)
}

// isConstant reports whether e is a literal other than a decimal, or a list of such literals. These need no cost node.
func isConstant(e ast.Expr) bool {
	if e.Kind() == ast.ListKind {
		return !slices.ContainsFunc(e.AsList().Elements(), func(item ast.Expr) bool { return !isConstant(item) })
	}
	_, isDecimal := e.AsLiteral().(decimal)
	return e.Kind() == ast.LiteralKind && !isDecimal
}

func extractStringLiteral(e ast.Expr) (string, bool) {
	s, ok := e.AsLiteral().(types.String)
	return string(s), ok
}

// computePatternCost returns the maximum cost per input byte of the regular expression e.
func (r *rewriter) computePatternCost(e ast.Expr) int {
	pattern, ok := extractStringLiteral(e)
	if !ok {
		r.err = errors.New("the pattern of matches must be a quoted string")
		return 1
	}
	parsed, err := syntax.Parse(pattern, syntax.Perl)
	if err != nil {
		r.err = err
		return 1
	}
	compiled, err := syntax.Compile(parsed.Simplify())
	if err != nil {
		r.err = fmt.Errorf("compile the pattern of matches: %w", err)
		return 1
	}
	if len(compiled.Inst) > MaxSourceBytes {
		r.err = fmt.Errorf("the pattern of matches is too large; use smaller repetition counts (it compiles to %d instructions, and the limit is %d)", len(compiled.Inst), MaxSourceBytes)
		return 1
	}
	return len(compiled.Inst)
}

var getFloatPattern = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`^-?\s*([0-9]*\.?[0-9]+(?:[eE][-+]?[0-9]+)?)`) })

// rewriteLiteral parses a double again from the source text, because the CEL parser has rounded it.
func (r *rewriter) rewriteLiteral(e ast.Expr) ast.Expr {
	switch v := e.AsLiteral().(type) {
	case types.Uint:
		return r.NewLiteral(e.ID(), toNumber(types.String(strconv.FormatUint(uint64(v), 10))))
	case types.Double:
		offsets, _ := r.checked.SourceInfo().GetOffsetRange(e.ID())
		match := getFloatPattern().FindStringSubmatch(string(r.source[min(int(offsets.Start), len(r.source)):]))
		if match != nil {
			if v < 0 {
				match[1] = "-" + match[1]
			}
			rounded, _ := strconv.ParseFloat(match[1], 64)
			if exact := toNumber(types.String(match[1])); rounded == float64(v) && isNumber(exact) {
				return r.NewLiteral(e.ID(), exact)
			}
		}
		r.err = fmt.Errorf("the number %v cannot be read exactly; write it with fewer digits", v)
	}
	return e
}
