package catalog

import (
	"slices"

	"github.com/santhosh-tekuri/jsonschema/v6"

	"writ/services/decide/expr"
)

// MaxSchemaSteps is the maximum number of times that one validation may apply a subschema to a part of the value.
const MaxSchemaSteps = 2_000_000

// validationCostEstimator walks a value before validation, with every subschema that may apply to each part. It counts the
// validator's steps, which a recursive oneOf doubles at each nesting level, and finds keys that differ only in case from a
// declared property.
type validationCostEstimator struct {
	detectsCollisions bool
	collisionErr      error
	stepCount         int
	stack             []*jsonschema.Schema
}

// visitValue walks value with the schemas in stack[base:], and then pops them.
func (e *validationCostEstimator) visitValue(value any, base int) {
	for i := base; i < len(e.stack) && e.stepCount <= MaxSchemaSteps; i++ {
		e.stepCount++
		e.pushSubschemas(e.stack[i])
	}
	if schemas := e.stack[base:]; len(schemas) > 0 {
		switch value := value.(type) {
		case map[string]any:
			e.visitObject(value, schemas)
		case []any:
			e.visitArray(value, schemas)
		}
	}
	e.stack = e.stack[:base]
}

// pushSchemas pushes those candidates that are non-nil schemas. The library types some schema fields as any.
func (e *validationCostEstimator) pushSchemas(candidates ...any) {
	for _, candidate := range candidates {
		if schema, _ := candidate.(*jsonschema.Schema); schema != nil {
			e.stack = append(e.stack, schema)
		}
	}
}

func (e *validationCostEstimator) pushSubschemas(schema *jsonschema.Schema) {
	e.pushSchemas(schema.Ref, schema.RecursiveRef, schema.Not, schema.If, schema.Then, schema.Else)
	if schema.DynamicRef != nil {
		e.pushSchemas(schema.DynamicRef.Ref)
	}
	e.stack = append(append(append(e.stack, schema.AllOf...), schema.AnyOf...), schema.OneOf...)
	for _, dependent := range schema.DependentSchemas {
		e.pushSchemas(dependent)
	}
	for _, dependent := range schema.Dependencies {
		e.pushSchemas(dependent)
	}
}

func (e *validationCostEstimator) visitObject(object map[string]any, schemas []*jsonschema.Schema) {
	for key, value := range object {
		if e.stepCount += len(schemas) / 8; e.stepCount > MaxSchemaSteps {
			return
		}
		base, declared := len(e.stack), false
		for _, schema := range schemas {
			if property := schema.Properties[key]; property != nil {
				declared = true
				e.pushSchemas(property)
			} else {
				e.pushSchemas(schema.AdditionalProperties, schema.UnevaluatedProperties)
			}
			for pattern, property := range schema.PatternProperties {
				if pattern.MatchString(key) {
					e.pushSchemas(property)
				}
			}
		}
		if e.detectsCollisions && !declared {
			e.checkKeyCase(key, schemas)
		}
		e.visitValue(value, base)
	}
}

// checkKeyCase stores the lexically smallest collision error, so that the result does not depend on map iteration order.
func (e *validationCostEstimator) checkKeyCase(key string, schemas []*jsonschema.Schema) {
	if slices.ContainsFunc(schemas, func(schema *jsonschema.Schema) bool { return slices.Contains(schema.Required, key) }) {
		return
	}
	for _, schema := range schemas {
		e.stepCount += len(schema.Properties) / 8
		if err := expr.CheckKeyCaseCollision(key, schema.Properties); err != nil && (e.collisionErr == nil || err.Error() < e.collisionErr.Error()) {
			e.collisionErr = err
		}
	}
}

func (e *validationCostEstimator) visitArray(items []any, schemas []*jsonschema.Schema) {
	for i, item := range items {
		if e.stepCount += len(schemas) / 8; e.stepCount > MaxSchemaSteps {
			return
		}
		base := len(e.stack)
		for _, schema := range schemas {
			e.pushSchemas(schema.Items, schema.Items2020, schema.AdditionalItems, schema.UnevaluatedItems, schema.Contains)
			tuple, ok := schema.Items.([]*jsonschema.Schema)
			if !ok {
				tuple = schema.PrefixItems
			}
			if i < len(tuple) {
				e.pushSchemas(tuple[i])
			}
		}
		e.visitValue(item, base)
	}
}
