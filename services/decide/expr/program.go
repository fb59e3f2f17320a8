// Package expr implements writ's expression language: CEL over JSON documents, with exact arithmetic. An evaluation has a bounded
// cost and depends only on its Vars.
package expr

import (
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"sync"

	"cel.dev/cel-go/cel"
	"cel.dev/cel-go/common/ast"
	"cel.dev/cel-go/common/operators"
	"cel.dev/cel-go/common/types"
	"cel.dev/cel-go/common/types/ref"
	"cel.dev/cel-go/common/types/traits"
	"github.com/cockroachdb/apd/v3"
	lru "github.com/hashicorp/golang-lru/v2"

	"writ/events/canon"
	"writ/services/config"
)

// MaxSourceBytes is the maximum size of an expression.
const MaxSourceBytes = 16 << 10

// Program is a compiled expression. It is safe for concurrent use.
type Program struct {
	source     string
	tree       ast.Expr
	outputType *cel.Type
	plan       cel.Program
	readPaths  Paths
	// checksKeyCase makes each evaluation check args for keys that differ only in case from the fields that it reads. It is set
	// for callers' expressions, which the catalog's validation does not cover.
	checksKeyCase bool
}

// Callers' expressions have a separate cache, so that they cannot evict those of the configuration.
var getConfigurationCache, getCallerCache = newLazyCache(8192), newLazyCache(1024)

func newLazyCache(size int) func() *lru.Cache[string, *Program] {
	return sync.OnceValue(func() *lru.Cache[string, *Program] {
		c, _ := lru.New[string, *Program](size) // Fails only for a size below one.
		return c
	})
}

// Compile compiles src. It returns an error if src reads a variable or a field that scope lacks, or compares a field with a value
// that its schema excludes.
func Compile(src string, scope Scope) (*Program, error) {
	p, err := compileCached(getConfigurationCache(), src, false)
	if err != nil {
		return nil, err
	}
	if _, err := scope.checkExpr(p.tree); err != nil {
		return nil, err
	}
	return p, nil
}

// CompileCondition is Compile for an expression that must evaluate to a boolean.
func CompileCondition(src string, scope Scope) (*Program, error) {
	p, err := compileCached(getConfigurationCache(), src, false)
	if err != nil {
		return nil, err
	}
	shape, err := scope.checkExpr(p.tree)
	if err != nil {
		return nil, err
	}
	if !p.outputType.IsAssignableType(cel.BoolType) || !shape.allowsValue(types.True, false) {
		return nil, fmt.Errorf("the expression is not a condition; add a comparison, so that it evaluates to true or false (its CEL type or schema excludes booleans; the CEL type is %s)", p.outputType)
	}
	return p, nil
}

// CompileUnscoped compiles an expression that a caller supplied. All variables are available, and no schema is checked.
func CompileUnscoped(src string) (*Program, error) { return compileCached(getCallerCache(), src, true) }

func compileCached(programCache *lru.Cache[string, *Program], src string, checksKeyCase bool) (*Program, error) {
	if p, ok := programCache.Get(src); ok {
		return p, nil
	}
	if strings.TrimSpace(src) == "" {
		return nil, fmt.Errorf("the expression is empty, expected 1 to %d bytes", MaxSourceBytes)
	}
	if len(src) > MaxSourceBytes {
		return nil, fmt.Errorf("the expression has %d bytes, and the limit is %d", len(src), MaxSourceBytes)
	}
	env, err := getEnvironment()
	if err != nil {
		return nil, err
	}
	checked, issues := env.Compile(src)
	if issues.Err() != nil {
		return nil, convertCompileError(issues.Errors()[0])
	}
	p := &Program{source: src, tree: checked.NativeRep().Expr(), outputType: checked.OutputType(), checksKeyCase: checksKeyCase}
	p.readPaths = collectPaths(p.tree)
	runnable, err := rewriteAST(src, checked.NativeRep())
	if err != nil {
		return nil, err
	}
	if p.plan, err = env.PlanProgram(runnable, cel.CustomDecoratorV2(decorateNode), cel.EvalOptions(cel.OptOptimize)); err != nil {
		return nil, err
	}
	programCache.Add(src, p)
	return p, nil
}

func convertCompileError(issue *cel.Error) error {
	if m := regexp.MustCompile(`^undeclared reference to '([^']*)'`).FindStringSubmatch(issue.Message); m != nil {
		hint := config.SuggestName(m[1], slices.Collect(maps.Keys(getVariables())), "a field starts with args., and text needs quotes inside the expression")
		return fmt.Errorf("%s is not a variable or a function; %s", canon.Truncate(m[1], 80), hint)
	}
	message, _, _ := strings.Cut(issue.Message, " expecting {")
	return fmt.Errorf("%s, at character %d; correct the expression", canon.EscapeInvisible(canon.Truncate(message, 200)), issue.Location.Column()+1)
}

// CheckScope returns the error that Compile would return for p in scope.
func (p *Program) CheckScope(scope Scope) error {
	_, err := scope.checkExpr(p.tree)
	return err
}

// Source returns the text that p was compiled from.
func (p *Program) Source() string { return p.source }

// ListFields returns the sorted names of the fields that p selects on variable.
func (p *Program) ListFields(variable string) []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(p.readPaths[variable])), func(name string) bool { return name == wildcard })
}

// UsesVariable reports whether p refers to variable.
func (p *Program) UsesVariable(variable string) bool { return p.readPaths[variable] != nil }

// Paths returns the tree of fields that p reads below variable. The caller must not modify it.
func (p *Program) Paths(variable string) Paths { return p.readPaths[variable] }

// FindEqualityPrefix returns x and the literal if p has the form x == "literal" && …, where x is a variable or a field of one,
// and nil otherwise. p is false whenever x is a different string.
func (p *Program) FindEqualityPrefix() (x *Program, literal string) {
	e := p.tree
	for e.AsCall().FunctionName() == operators.LogicalAnd {
		e = e.AsCall().Args()[0]
	}
	if e.AsCall().FunctionName() != operators.Equals {
		return nil, ""
	}
	operands := e.AsCall().Args()
	for i := range operands {
		if literal, ok := extractStringLiteral(operands[i]); ok {
			if x, err := compileCached(getConfigurationCache(), formatSelector(operands[1-i]), false); err == nil {
				return x, literal
			}
		}
	}
	return nil, ""
}

// EvalSelector evaluates a program that FindEqualityPrefix returned. ok is false unless the result is a string.
func (p *Program) EvalSelector(v *Vars) (literal string, ok bool) {
	out, _, err := p.plan.Eval(&costMeter{v, MaxSteps})
	s, ok := out.(types.String)
	return string(s), ok && err == nil
}

// formatSelector returns the source text of a variable or of a chain of field selections on one, and "" for any other expression.
func formatSelector(e ast.Expr) string {
	if s := e.AsSelect(); e.Kind() == ast.SelectKind && !s.IsTestOnly() {
		if operand := formatSelector(s.Operand()); operand != "" {
			return operand + "." + s.FieldName()
		}
	}
	return e.AsIdent()
}

func (p *Program) evalValue(v *Vars) (ref.Val, error) {
	if argumentPaths := p.readPaths["args"]; p.checksKeyCase && argumentPaths != nil {
		if err := argumentPaths.CheckCaseCollisions(v.Args); err != nil {
			return nil, p.wrapError(err)
		}
	}
	out, _, err := p.plan.Eval(&costMeter{v, MaxSteps})
	if optional, ok := out.(*types.Optional); ok {
		if out = types.NullValue; optional.HasValue() {
			out = optional.GetValue()
		}
	}
	return out, p.wrapError(err)
}

// wrapError prefixes err with the source of p, and returns nil for nil. The message is truncated and its invisible characters are
// escaped, because a missing key may come from an argument or a result.
func (p *Program) wrapError(err error) error {
	if err == nil {
		return nil
	}
	return errors.New(canon.EscapeInvisible(canon.Truncate(strings.Join(strings.Fields(p.source), " "), 120) + ": " + canon.Truncate(err.Error(), 200)))
}

// EvalBool evaluates a condition. The result is false if there is an error.
func (p *Program) EvalBool(v *Vars) (bool, error) {
	out, err := p.evalValue(v)
	if b, ok := out.(types.Bool); ok || err != nil {
		return bool(b), err
	}
	return false, p.wrapError(fmt.Errorf("the value is %s, not true or false", describeType(out)))
}

// EvalID evaluates an ID: a string is returned unchanged, and a number in its exact canonical form. Any other value, including the
// empty string, is an error.
func (p *Program) EvalID(v *Vars) (string, error) {
	out, err := p.evalValue(v)
	if err != nil {
		return "", err
	}
	s, err := formatID(out)
	return s, p.wrapError(err)
}

// EvalIDs evaluates a list of IDs. A single ID yields a list of one, and null or the empty string yields an empty list.
func (p *Program) EvalIDs(v *Vars) ([]string, error) {
	out, err := p.evalValue(v)
	if err != nil || out == types.NullValue || out == types.String("") {
		return nil, err
	}
	list, ok := out.(traits.Lister)
	if !ok {
		list = types.NewRefValList(types.DefaultTypeAdapter, []ref.Val{out})
	}
	var ids []string
	for items := list.Iterator(); items.HasNext() == types.True; {
		s, err := formatID(items.Next())
		if err != nil {
			return nil, p.wrapError(err)
		}
		ids = append(ids, s)
	}
	return ids, nil
}

// EvalDecimal evaluates an amount: a number or a decimal string. The result is exact, except that a non-terminating fraction is
// rounded away from zero.
func (p *Program) EvalDecimal(v *Vars) (*apd.Decimal, error) {
	out, err := p.evalValue(v)
	if err != nil {
		return nil, err
	}
	out = toNumber(out)
	switch n := out.(type) {
	case types.Int:
		return apd.New(int64(n), 0), nil
	case *types.Err:
		return nil, p.wrapError(n)
	case decimal:
		if err := n.checkBounds(); err != nil {
			return nil, p.wrapError(err)
		}
	}
	d, _, err := apd.NewFromString(formatNumber(out))
	return d, p.wrapError(err)
}

// EvalJSON evaluates p and returns the value as JSON, with all digits preserved.
func (p *Program) EvalJSON(v *Vars) ([]byte, error) {
	out, err := p.evalValue(v)
	if err != nil {
		return nil, err
	}
	encoded, err := appendJSON(nil, out)
	if err != nil {
		return nil, p.wrapError(err)
	}
	return encoded, nil
}
