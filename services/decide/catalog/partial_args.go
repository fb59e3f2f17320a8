package catalog

import (
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/santhosh-tekuri/jsonschema/v6"

	"writ/events/canon"
	"writ/services/decide/expr"
)

// ResultShape returns the shape of the tool's results, from the pinned output schema.
func (t *Tool) ResultShape() expr.Shape { return t.contract.resultShape }

// ValidatePartialArgs is like ValidateArgs for arguments that still lack the fields computedNames. It rejects only errors that no
// values of those fields could fix.
func (t *Tool) ValidatePartialArgs(args *expr.Doc, computedNames []string) error {
	value, err := args.ToNative()
	literalArgs, isObject := value.(map[string]any)
	if err != nil || !isObject || t.contract.inputSchema == nil {
		return t.ValidateArgs(args)
	}
	for _, name := range computedNames {
		if _, isDuplicate := literalArgs[name]; isDuplicate {
			return fmt.Errorf("the argument %q is both literal and computed", canon.Truncate(name, 60))
		}
	}
	inputSchema := t.contract.inputSchema
	names := append(slices.Sorted(maps.Keys(literalArgs)), computedNames...)
	for _, name := range inputSchema.Required {
		if !slices.Contains(names, name) {
			return fmt.Errorf("the argument %q is missing", canon.Truncate(name, 60))
		}
	}
	for _, name := range names {
		if inputSchema.Properties[name] == nil && inputSchema.AdditionalProperties == false && len(inputSchema.PatternProperties) == 0 {
			return errors.New("the tool has no argument " + canon.EscapeInvisible(canon.Truncate(name, 60)))
		}
	}
	return validateDocument(&jsonschema.Schema{DraftVersion: inputSchema.DraftVersion, Location: inputSchema.Location, Properties: inputSchema.Properties}, args, true)
}
