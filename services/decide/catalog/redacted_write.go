package catalog

import (
	"encoding/json/jsontext"
	"encoding/json/v2"
	"slices"

	"writ/events"
)

// The tool that overwrites a file, and its arguments, as the reference filesystem server names them.
const (
	writeFileTool = "write_file"
	pathArgument  = "path"
	// ContentArgument is the argument that holds the file's new content.
	ContentArgument = "content"
)

// FindRestoreReader returns the read tool from which the values behind the redaction markers in args can be restored.
// It returns nil unless the call overwrites one whole file and only its content has markers.
func (t *Tool) FindRestoreReader(args []byte) *Tool {
	if t.OriginalName != writeFileTool {
		return nil
	}
	members := splitArguments(args)
	path, content := members[pathArgument], members[ContentArgument]
	if len(members) != 2 || len(path) == 0 || len(content) == 0 || content[0] != '"' || events.HasRedactionMarker(path) || !events.HasRedactionMarker(content) {
		return nil
	}
	for _, name := range [...]string{"read_text_file", "read_file"} {
		if reader := t.catalog.FindUpstreamTool(t.Upstream, name); reader != nil && !reader.IsEffect && !reader.Changed && !reader.Unlisted && reader.Fault == "" {
			return reader
		}
	}
	return nil
}

// BuildReadArguments returns the arguments of a read of the file that writeArgs overwrites.
// FindRestoreReader must have accepted writeArgs.
func BuildReadArguments(writeArgs []byte) []byte {
	return slices.Concat([]byte(`{"`+pathArgument+`":`), []byte(splitArguments(writeArgs)[pathArgument]), []byte("}"))
}

// splitArguments returns the raw value of each member of args, or nil if args is not a valid JSON object.
func splitArguments(args []byte) map[string]jsontext.Value {
	var members map[string]jsontext.Value
	if json.Unmarshal(args, &members) != nil {
		return nil
	}
	return members
}
