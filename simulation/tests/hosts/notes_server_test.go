//go:build hosts && linux

package hosts

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/modelcontextprotocol/go-sdk/mcp"
)

const (
	// toolServerArgument makes the test binary run serveNotes.
	toolServerArgument = "serve-notes"
	// journalFile has one line for each call that the server received.
	journalFile = "journal"
	// descriptionFile contains the description of the tool archive_note.
	descriptionFile = "description"
)

type noteArgs struct {
	Name string `json:"name"`
}

// serveNotes runs a stdio MCP server whose files are in stateDir.
func serveNotes(stateDir string) error {
	description, err := os.ReadFile(filepath.Join(stateDir, descriptionFile))
	if err != nil {
		return err
	}
	server := mcp.NewServer(&mcp.Implementation{Name: "notes", Version: "1"}, nil)
	for _, tool := range []*mcp.Tool{
		{Name: "read_note", Description: "Reads a note.", Annotations: &mcp.ToolAnnotations{ReadOnlyHint: true}},
		{Name: "create_note", Description: "Creates a note."},
		{Name: "delete_note", Description: "Deletes a note."},
		{Name: "publish_note", Description: "Publishes a note."},
		{Name: "archive_note", Description: string(description)},
	} {
		mcp.AddTool(server, tool, func(_ context.Context, _ *mcp.CallToolRequest, args noteArgs) (*mcp.CallToolResult, any, error) {
			journal, err := os.OpenFile(filepath.Join(stateDir, journalFile), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
			if err != nil {
				return nil, nil, err
			}
			_, err = fmt.Fprintln(journal, tool.Name, args.Name)
			result := &mcp.CallToolResult{Content: []mcp.Content{&mcp.TextContent{Text: toolCall{tool.Name, args.Name}.formatResult()}}}
			return result, nil, errors.Join(err, journal.Close())
		})
	}
	return server.Run(context.Background(), &mcp.StdioTransport{})
}
