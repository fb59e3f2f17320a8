package gateway

import (
	"fmt"

	"writ/events/api"
	"writ/events/mcpwire"
)

// appendRunMembers appends the members of writ/operation that only an operation in a run has.
func appendRunMembers(b []byte, op *api.Operation) []byte {
	if op.Run != "" {
		b = mcpwire.AppendQuote(append(b, `,"run":`...), op.Run)
	}
	if len(op.Unseen) == 0 {
		return b
	}
	var encodedEffects [][]byte
	for _, effect := range op.Unseen {
		encodedEffects = append(encodedEffects, mcpwire.Split(encodeOperationMeta(effect)).With("tool", mcpwire.Quote(effect.Tool)).Encode())
	}
	b = mcpwire.AppendQuote(append(b, `,"earlier":`...), op.Earlier)
	return append(append(b, `,"unseen":`...), mcpwire.EncodeArray(encodedEffects...)...)
}

// appendUnseenEffects appends the content blocks that show a model the outcome of each effect that blocked its call.
func appendUnseenEffects(content [][]byte, effects []*api.Operation) [][]byte {
	for _, effect := range effects {
		text := fmt.Sprintf("The earlier call of %s, operation %s, is %s", effect.Tool, effect.ID, formatState(effect))
		if effect.Next != "" {
			text += " " + effect.Next
		}
		content = appendPayloads(append(content, encodeTextBlock(text)), effect)
	}
	return content
}
