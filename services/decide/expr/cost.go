package expr

import (
	"cel.dev/cel-go/common/types"
	"cel.dev/cel-go/common/types/ref"
	"cel.dev/cel-go/common/types/traits"
	"cel.dev/cel-go/interpreter"
)

// MaxSteps is the cost limit of one evaluation. A step is one operation, or 32 bytes of an operand.
const MaxSteps = 1_000_000

const (
	bytesPerStep = 32
	// These names are not valid identifiers, so source text cannot refer to them.
	costFunction   = "@toll"
	objectFunction = "@object"
	meterVariable  = "@meter"
)

// costMeter is the activation of one evaluation, and enforces MaxSteps. CEL's own cost limit charges for an operation after it has
// run, and ignores the size of nested values, so it cannot bound a grant condition that an agent supplies.
type costMeter struct {
	*Vars
	remainingSteps int
}

func (m *costMeter) ResolveName(name string) (any, bool) {
	if name == meterVariable {
		return m, true
	}
	return m.Vars.ResolveName(name)
}

func (m *costMeter) chargeSteps(steps int) {
	if m.remainingSteps -= steps; m.remainingSteps < 0 {
		// CEL converts this panic to an error that || and && cannot suppress.
		panic(interpreter.EvalCancelledError{
			Cause:   interpreter.CostLimitExceeded,
			Message: "the evaluation takes too many steps",
		})
	}
}

// chargeForValue charges rate steps for every bytesPerStep bytes of v.
func (m *costMeter) chargeForValue(v ref.Val, rate int) {
	size := 0
	switch v := v.(type) {
	case types.String:
		size = len(v)
	case types.Bytes:
		size = len(v)
	case types.Double:
		size = 8 * bytesPerStep // Exact fractions are slower than integers.
	case decimal:
		size = (32 + len(v)) * bytesPerStep
	case *array:
		size = len(v.raw)
	case *object:
		size = len(v.raw)
		for i := 0; v.raw == nil && i < len(v.members); i++ {
			size += len(v.members[i].name)
			m.chargeForValue(v.members[i].value, rate)
		}
	case traits.Lister:
		for i := types.Int(0); i < v.Size().(types.Int); i++ {
			m.chargeForValue(v.Get(i), rate)
		}
	case *types.Optional:
		if v.HasValue() {
			m.chargeForValue(v.GetValue(), rate)
		}
	}
	m.chargeSteps(1 + int(min(int64(size)*int64(rate)/bytesPerStep, MaxSteps)))
}

// costNode charges for its operand before the value is used: in proportion to its size if rate is positive, and a fixed -rate
// steps otherwise.
type costNode struct {
	operand interpreter.InterpretableV2
	rate    int
}

func (n *costNode) ID() int64 { return n.operand.ID() }

func (n *costNode) Eval(a interpreter.Activation) ref.Val {
	return interpreter.EvalActivation(a, n.Exec)
}

func (n *costNode) Exec(frame *interpreter.ExecutionFrame) ref.Val {
	v := n.operand.Exec(frame)
	meter, _ := frame.ResolveName(meterVariable)
	if n.rate > 0 {
		meter.(*costMeter).chargeForValue(v, n.rate)
	} else {
		meter.(*costMeter).chargeSteps(-n.rate)
	}
	return v
}
