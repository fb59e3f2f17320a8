package expr

import (
	"fmt"
	"path"
	"strings"
	"sync"
	"time"

	"cel.dev/cel-go/cel"
	"cel.dev/cel-go/common/operators"
	"cel.dev/cel-go/common/types"
	"cel.dev/cel-go/common/types/ref"
	"cel.dev/cel-go/common/types/traits"

	"writ/events/canon"
)

// Vars holds the variables of an evaluation. Expressions refer to each by its field name in lower case.
type Vars struct {
	Args, Object, Facts, Result, Steps, Claims, Handle *Doc
	Error                                              *Doc
	Subject, Tenant, Actor, Workload, Purpose, Tool    string
	Delegators, Roles, Scopes                          []string
	Tainted                                            bool
	Now                                                time.Time
}

type variable struct {
	celType *cel.Type
	read    func(*Vars) ref.Val
}

var getVariables = sync.OnceValue(func() map[string]variable {
	newStringList := func(s []string) ref.Val { return types.NewStringList(types.DefaultTypeAdapter, s) }
	listType := cel.ListType(cel.StringType)
	return map[string]variable{
		"args":       {cel.DynType, func(v *Vars) ref.Val { return v.Args.resolveValue() }},
		"object":     {cel.DynType, func(v *Vars) ref.Val { return v.Object.resolveValue() }},
		"facts":      {cel.DynType, func(v *Vars) ref.Val { return v.Facts.resolveValue() }},
		"result":     {cel.DynType, func(v *Vars) ref.Val { return v.Result.resolveValue() }},
		"error":      {cel.DynType, func(v *Vars) ref.Val { return v.Error.resolveValue() }},
		"steps":      {cel.DynType, func(v *Vars) ref.Val { return v.Steps.resolveValue() }},
		"claims":     {cel.DynType, func(v *Vars) ref.Val { return v.Claims.resolveValue() }},
		"handle":     {cel.DynType, func(v *Vars) ref.Val { return v.Handle.resolveValue() }},
		"subject":    {cel.StringType, func(v *Vars) ref.Val { return types.String(v.Subject) }},
		"tenant":     {cel.StringType, func(v *Vars) ref.Val { return types.String(v.Tenant) }},
		"actor":      {cel.StringType, func(v *Vars) ref.Val { return types.String(v.Actor) }},
		"workload":   {cel.StringType, func(v *Vars) ref.Val { return types.String(v.Workload) }},
		"purpose":    {cel.StringType, func(v *Vars) ref.Val { return types.String(v.Purpose) }},
		"tool":       {cel.StringType, func(v *Vars) ref.Val { return types.String(v.Tool) }},
		"delegators": {listType, func(v *Vars) ref.Val { return newStringList(v.Delegators) }},
		"roles":      {listType, func(v *Vars) ref.Val { return newStringList(v.Roles) }},
		"scopes":     {listType, func(v *Vars) ref.Val { return newStringList(v.Scopes) }},
		"tainted":    {cel.BoolType, func(v *Vars) ref.Val { return types.Bool(v.Tainted) }},
		"now":        {cel.TimestampType, func(v *Vars) ref.Val { return types.Timestamp{Time: v.Now.UTC()} }},
	}
})

// ResolveName implements cel.Activation.
func (v *Vars) ResolveName(name string) (any, bool) {
	if known, ok := getVariables()[name]; ok {
		return known.read(v), true
	}
	return nil, false
}

// Parent implements cel.Activation.
func (v *Vars) Parent() cel.Activation { return nil }

var getEnvironment = sync.OnceValues(func() (*cel.Env, error) {
	options := append(declareFunctions(),
		cel.OptionalTypes(), cel.EnableErrorOnBadPresenceTest(true), cel.CrossTypeNumericComparisons(true), cel.ParserRecursionLimit(canon.MaxDepth),
		cel.ASTValidators(cel.ValidateDurationLiterals(), cel.ValidateTimestampLiterals()))
	for name, v := range getVariables() {
		options = append(options, cel.Variable(name, v.celType))
	}
	// These overloads only satisfy the type checker. decorateNode supplies the implementation.
	for _, op := range []string{operators.Add, operators.Subtract, operators.Multiply, operators.Divide, operators.Modulo} {
		options = append(options, cel.Function(op,
			cel.Overload(op+"int_double", []*cel.Type{cel.IntType, cel.DoubleType}, cel.DynType),
			cel.Overload(op+"double_int", []*cel.Type{cel.DoubleType, cel.IntType}, cel.DynType)))
	}
	return cel.NewEnv(options...)
})

// declareFunctions returns a replacement for CEL's string extension, some of whose functions need time or memory proportional to
// the product of their operand sizes.
func declareFunctions() []cel.EnvOption {
	str, listType := cel.StringType, cel.ListType(cel.DynType)
	declareMethod := func(name string, result *cel.Type, apply func(...ref.Val) ref.Val, operands ...*cel.Type) cel.EnvOption {
		return cel.Function(name, cel.MemberOverload("writ_"+name, operands, result, cel.FunctionBinding(apply)))
	}
	declareStringMethod := func(name string, apply func(string) string) cel.EnvOption {
		return declareMethod(name, str, func(v ...ref.Val) ref.Val { return types.String(apply(unwrapString(v[0]))) }, str)
	}
	return []cel.EnvOption{
		declareStringMethod("lowerAscii", newRangeMapper('A', 'Z', 'a')),
		declareStringMethod("upperAscii", newRangeMapper('a', 'z', 'A')),
		declareStringMethod("trim", strings.TrimSpace),
		declareStringMethod("cleanPath", path.Clean),
		declareMethod("replace", str, replaceAll, str, str, str),
		declareMethod("split", cel.ListType(str), splitString, str, str),
		declareMethod("join", str, joinList, listType, str),
		declareMethod("sum", cel.DynType, sumList, listType),
	}
}

func unwrapString(v ref.Val) string { return string(v.(types.String)) }

func newRangeMapper(first, last, to rune) func(string) string {
	return func(s string) string {
		return strings.Map(func(r rune) rune {
			if first <= r && r <= last {
				return r - first + to
			}
			return r
		}, s)
	}
}

var errStringTooLong = fmt.Errorf("the resulting string would be longer than %d bytes", canon.MaxBytes)

func replaceAll(v ...ref.Val) ref.Val {
	s, old, replacement := unwrapString(v[0]), unwrapString(v[1]), unwrapString(v[2])
	if int64(len(s))+int64(strings.Count(s, old))*int64(len(replacement)-len(old)) > canon.MaxBytes {
		return types.WrapErr(errStringTooLong)
	}
	return types.String(strings.ReplaceAll(s, old, replacement))
}

func splitString(v ...ref.Val) ref.Val {
	if strings.Count(unwrapString(v[0]), unwrapString(v[1])) >= MaxValues {
		return types.NewErr("the resulting list would have more than %d values", MaxValues)
	}
	return types.NewStringList(types.DefaultTypeAdapter, strings.Split(unwrapString(v[0]), unwrapString(v[1])))
}

func joinList(v ...ref.Val) ref.Val {
	var out strings.Builder
	for items, separator := v[0].(traits.Lister).Iterator(), ""; items.HasNext() == types.True; separator = unwrapString(v[1]) {
		item := toString(items.Next())
		if types.IsError(item) {
			return item
		}
		if out.WriteString(separator + unwrapString(item)); out.Len() > canon.MaxBytes {
			return types.WrapErr(errStringTooLong)
		}
	}
	return types.String(out.String())
}

func sumList(v ...ref.Val) ref.Val {
	var total ref.Val = types.IntZero
	for items := v[0].(traits.Lister).Iterator(); items.HasNext() == types.True && !types.IsError(total); {
		total = applyArithmetic(operators.Add, total, items.Next())
	}
	return total
}
