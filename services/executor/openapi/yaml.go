package openapi

import (
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"fmt"

	"go.yaml.in/yaml/v4"

	"writ/events/mcpwire"
)

// maxYAMLDepth limits the nesting of a YAML file with its aliases expanded, which also stops an alias that contains itself.
const maxYAMLDepth = 1000

// yamlConverter writes a YAML node tree as JSON. Unlike decoding to Go values, it preserves key order and every digit of a number.
type yamlConverter struct {
	output []byte
	// remainingBytes is the size limit of output, minus the number of merged keys, which cost time even if they are overridden.
	remainingBytes int
}

// convertYAML returns the YAML document in data as JSON of at most maxBytes.
func convertYAML(data []byte, maxBytes int) ([]byte, error) {
	var root yaml.Node
	if err := yaml.Unmarshal(data, &root); err != nil {
		return nil, fmt.Errorf("invalid YAML: %w", err)
	}
	if len(root.Content) == 0 {
		return nil, errors.New("the file is empty")
	}
	c := yamlConverter{remainingBytes: maxBytes}
	if err := c.appendNode(root.Content[0], 0); err != nil {
		return nil, err
	}
	return c.output, nil
}

func (c *yamlConverter) checkLimits(n *yaml.Node, depth int) error {
	if depth > maxYAMLDepth {
		return fmt.Errorf("line %d: the value is nested deeper than %d levels, or contains an alias of itself", n.Line, maxYAMLDepth)
	}
	if len(c.output) > c.remainingBytes {
		return fmt.Errorf("line %d: %w once its aliases are expanded", n.Line, errDescriptionTooLarge)
	}
	return nil
}

func (c *yamlConverter) appendNode(n *yaml.Node, depth int) error {
	if err := c.checkLimits(n, depth); err != nil {
		return err
	}
	switch n.Kind {
	case yaml.AliasNode:
		return c.appendNode(n.Alias, depth+1)
	case yaml.SequenceNode:
		c.output = append(c.output, '[')
		for i, element := range n.Content {
			if i > 0 {
				c.output = append(c.output, ',')
			}
			if err := c.appendNode(element, depth+1); err != nil {
				return err
			}
		}
		c.output = append(c.output, ']')
	case yaml.MappingNode:
		c.output = append(c.output, '{')
		if err := c.appendMembers(n, map[string]bool{}, false, depth); err != nil {
			return err
		}
		c.output = append(c.output, '}')
	default:
		c.output = append(c.output, convertScalar(n)...)
	}
	return nil
}

// appendMembers appends the members of mapping, and then those of the mappings that it merges with <<. writtenKeys has the keys of
// the current object. A repeated key is an error, unless isMerged is set.
func (c *yamlConverter) appendMembers(mapping *yaml.Node, writtenKeys map[string]bool, isMerged bool, depth int) error {
	if mapping.Kind == yaml.AliasNode {
		mapping = mapping.Alias
	}
	if mapping.Kind != yaml.MappingNode {
		return fmt.Errorf("line %d: << requires a mapping or a list of mappings", mapping.Line)
	}
	if isMerged {
		c.remainingBytes -= 1 + len(mapping.Content)
	}
	if err := c.checkLimits(mapping, depth); err != nil {
		return err
	}
	var mergedMappings []*yaml.Node
	for i := 0; i < len(mapping.Content); i += 2 {
		key, value := mapping.Content[i], mapping.Content[i+1]
		switch isMergeKey := key.ShortTag() == "!!merge"; {
		case isMergeKey && value.Kind == yaml.SequenceNode:
			mergedMappings = append(mergedMappings, value.Content...)
		case isMergeKey:
			mergedMappings = append(mergedMappings, value)
		case key.Kind != yaml.ScalarNode:
			return fmt.Errorf("line %d: a key must be a string; quote a value that starts with {", key.Line)
		case writtenKeys[key.Value] && !isMerged:
			return fmt.Errorf("line %d: duplicate key %.60q", key.Line, key.Value)
		case !writtenKeys[key.Value]:
			if len(writtenKeys) > 0 {
				c.output = append(c.output, ',')
			}
			writtenKeys[key.Value], c.output = true, append(mcpwire.AppendQuote(c.output, key.Value), ':')
			if err := c.appendNode(value, depth+1); err != nil {
				return err
			}
		}
	}
	for _, merged := range mergedMappings {
		if err := c.appendMembers(merged, writtenKeys, true, depth+1); err != nil {
			return err
		}
	}
	return nil
}

// convertScalar returns the JSON of a scalar. A timestamp, and a number that JSON cannot represent, become strings.
func convertScalar(n *yaml.Node) []byte {
	if literal := jsontext.Value(n.Value); n.Style == 0 && literal.Kind() == '0' && literal.IsValid() {
		return literal
	}
	switch n.ShortTag() {
	case "!!null", "!!bool", "!!int", "!!float":
		var value any
		if n.Decode(&value) == nil {
			if encoded, err := json.Marshal(value); err == nil {
				return encoded
			}
		}
	}
	return mcpwire.Quote(n.Value)
}
