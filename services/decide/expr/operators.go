package expr

import (
	"cel.dev/cel-go/common/operators"
	"cel.dev/cel-go/common/overloads"
	"cel.dev/cel-go/common/types"
	"cel.dev/cel-go/common/types/ref"
	"cel.dev/cel-go/common/types/traits"
	"cel.dev/cel-go/interpreter"
)

// decorateNode replaces the nodes of a CEL plan that would round a number, distinguish 50 from 50.0, iterate in random order or
// run without a cost limit.
func decorateNode(step interpreter.InterpretableV2) (interpreter.InterpretableV2, error) {
	call, ok := step.(interpreter.InterpretableCall)
	if !ok {
		return step, nil
	}
	name, args := call.Function(), call.Args()
	switch name {
	case costFunction:
		return &costNode{args[0], int(args[1].(interpreter.InterpretableConst).Value().(types.Int))}, nil
	case operators.Add, operators.Subtract, operators.Multiply, operators.Divide, operators.Modulo:
		return &binaryNode{step.ID(), name, args[0], args[1], applyArithmetic}, nil
	case operators.Less, operators.LessEquals, operators.Greater, operators.GreaterEquals:
		return &binaryNode{step.ID(), name, args[0], args[1], applyComparison}, nil
	case operators.Negate:
		return &unaryNode{step.ID(), args[0], negateNumber}, nil
	case overloads.TypeConvertDouble:
		return &unaryNode{step.ID(), args[0], toNumber}, nil
	case overloads.TypeConvertInt, overloads.TypeConvertUint:
		return &unaryNode{step.ID(), args[0], toInteger}, nil
	case overloads.TypeConvertString:
		return &unaryNode{step.ID(), args[0], toString}, nil
	case objectFunction:
		return &unaryNode{step.ID(), args[0], toObject}, nil
	case containerFunction:
		return &unaryNode{step.ID(), args[0], requireContainer}, nil
	case wallClockFunction:
		convert, err := newWallClockConverter(unwrapString(args[1].(interpreter.InterpretableConst).Value()))
		return &unaryNode{step.ID(), args[0], convert}, err
	}
	return step, nil
}

type unaryNode struct {
	id      int64
	operand interpreter.InterpretableV2
	apply   func(ref.Val) ref.Val
}

func (u *unaryNode) ID() int64 { return u.id }

func (u *unaryNode) Eval(a interpreter.Activation) ref.Val {
	return interpreter.EvalActivation(a, u.Exec)
}

func (u *unaryNode) Exec(frame *interpreter.ExecutionFrame) ref.Val {
	v := u.operand.Exec(frame)
	if types.IsError(v) {
		return v
	}
	return u.apply(v)
}

type binaryNode struct {
	id          int64
	operator    string
	left, right interpreter.InterpretableV2
	apply       func(operator string, a, b ref.Val) ref.Val
}

func (b *binaryNode) ID() int64 { return b.id }

func (b *binaryNode) Eval(a interpreter.Activation) ref.Val {
	return interpreter.EvalActivation(a, b.Exec)
}

func (b *binaryNode) Exec(frame *interpreter.ExecutionFrame) ref.Val {
	left := b.left.Exec(frame)
	if types.IsError(left) {
		return left
	}
	right := b.right.Exec(frame)
	if types.IsError(right) {
		return right
	}
	return b.apply(b.operator, left, right)
}

func newOperandTypeError(operator string, a, b ref.Val) ref.Val {
	symbol, _ := operators.FindReverse(operator)
	return types.NewErr("%s does not apply to %s and %s", symbol, describeType(a), describeType(b))
}

func applyArithmetic(operator string, a, b ref.Val) ref.Val {
	switch {
	case isNumber(a) != isNumber(b):
		return newOperandTypeError(operator, a, b)
	case isNumber(a):
		return applyExactArithmetic(operator, a, b)
	}
	return applyStandardArithmetic(operator, a, b)
}

func applyStandardArithmetic(operator string, a, b ref.Val) ref.Val {
	if x, ok := a.(traits.Adder); ok && operator == operators.Add {
		return x.Add(b)
	}
	if x, ok := a.(traits.Subtractor); ok && operator == operators.Subtract {
		return x.Subtract(b)
	}
	if x, ok := a.(traits.Multiplier); ok && operator == operators.Multiply {
		return x.Multiply(b)
	}
	return newOperandTypeError(operator, a, b)
}

func applyComparison(operator string, a, b ref.Val) ref.Val {
	var outcome ref.Val
	switch x, isComparable := a.(traits.Comparer); {
	case isNumber(a) && isNumber(b):
		outcome = compareNumbers(a, b)
	case isComparable && a.Type() == b.Type():
		outcome = x.Compare(b)
	default:
		return newOperandTypeError(operator, a, b)
	}
	sign, ok := outcome.(types.Int)
	switch {
	case !ok:
		return outcome
	case sign < 0:
		return types.Bool(operator == operators.Less || operator == operators.LessEquals)
	case sign > 0:
		return types.Bool(operator == operators.Greater || operator == operators.GreaterEquals)
	}
	return types.Bool(operator == operators.LessEquals || operator == operators.GreaterEquals)
}

func negateNumber(v ref.Val) ref.Val { return applyArithmetic(operators.Subtract, types.IntZero, v) }

func toInteger(v ref.Val) ref.Val {
	if _, ok := v.(types.Timestamp); ok {
		return v.ConvertToType(types.IntType)
	}
	if v = toNumber(v); types.IsError(v) {
		return v
	}
	r, err := toRational(v)
	if err != nil {
		return types.WrapErr(err)
	}
	return fromRational(truncateRational(r))
}

func toString(v ref.Val) ref.Val {
	if isNumber(v) {
		return types.String(formatNumber(v))
	}
	return v.ConvertToType(types.StringType)
}

func toObject(v ref.Val) ref.Val {
	celMap := v.(traits.Mapper)
	var members []member
	for keys := celMap.Iterator(); keys.HasNext() == types.True; {
		name, ok := keys.Next().(types.String)
		if !ok {
			return types.NewErr("the keys of an object must be strings")
		}
		members = append(members, member{string(name), celMap.Get(name)})
	}
	return newObject(members)
}
