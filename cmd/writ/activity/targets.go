package activity

import (
	"encoding/json/jsontext"
	"slices"
	"strings"

	"writ/services/config"
	"writ/services/console/render"
)

// maxTargetCount limits the targets of one call.
const maxTargetCount = 4

var targetLimits = render.DisplayLimits{MaxFields: 200, MaxBytes: 300, MaxLines: 1}

// listTargets returns the values of the arguments that a profile lists as targets. If there are none, it returns the first
// single-line arguments as NAME=VALUE.
func listTargets(arguments []byte) []string {
	var targets, otherArguments []string
	for _, field := range render.FlattenJSON(arguments, targetLimits).Fields {
		value := field.Value
		if unquoted, err := jsontext.AppendUnquote(nil, value); err == nil {
			value = string(unquoted)
		}
		if field.OmittedBytes > 0 {
			value += "…"
		}
		switch {
		case field.Value == "" || field.Path == "":
		case isTargetArgument(field.Path):
			targets = append(targets, value)
		default:
			otherArguments = append(otherArguments, field.Path+"="+value)
		}
	}
	if targets == nil {
		targets = otherArguments
	}
	if len(targets) > maxTargetCount {
		targets = append(targets[:maxTargetCount], "…")
	}
	return targets
}

// isTargetArgument reports whether the last member name in path, such as name in entities[0].name, is a target in any profile.
func isTargetArgument(path string) bool {
	name, _, _ := strings.Cut(path[strings.LastIndexByte(path, '.')+1:], "[")
	return slices.ContainsFunc(config.Profiles, func(p config.Profile) bool { return slices.Contains(p.TargetArguments, name) })
}
