// Package bulk is a tool server and a client for large arguments and results. Both stream their payloads from one
// shared text, so hundreds of concurrent calls take little memory outside writ.
package bulk

import (
	"bufio"
	"encoding/json/v2"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"strings"
	"sync"

	"writ/events/mcpwire"
)

// ToolName is the name of the server's only tool, an effect that returns Call.ResultSize bytes of text.
const ToolName = "transfer"

// getText returns 16 MiB of words, which need no escapes in JSON.
var getText = sync.OnceValue(func() string {
	words := strings.Fields("the parcel was damaged and a customer asked for her money back so we agreed to refund it by Friday")
	random := rand.New(rand.NewPCG(1, 2))
	var text strings.Builder
	for text.Len() < 16<<20 {
		text.WriteString(words[random.IntN(len(words))] + " ")
	}
	return text.String()
})

// buildResponse returns the response to one JSON-RPC message and its length. The response to a notification is empty.
func buildResponse(request []byte) (io.Reader, int) {
	m := mcpwire.Split(request).ToMessage()
	head, text, tail := fmt.Sprintf(`{"jsonrpc":"2.0","id":%s,`, m.ID), "", "}\n"
	switch {
	case m.ID == nil:
		return strings.NewReader(""), 0
	case m.Method == mcpwire.Initialize:
		head += `"result":{"protocolVersion":"` + mcpwire.LegacyRevision + `","capabilities":{"tools":{}},"serverInfo":{"name":"bulk","version":"1"}}`
	case m.Method == "tools/list":
		head += `"result":{"tools":[{"name":"` + ToolName + `","inputSchema":{"type":"object","properties":{"text":{"type":"string"}}}}]}`
	case m.Method == mcpwire.CallTool:
		var size int
		_ = json.Unmarshal(mcpwire.Split(m.Params).GetObject("arguments").Get("size"), &size) // Without a size, the text is empty.
		head, text, tail = head+`"result":{"content":[{"type":"text","text":"`, getText()[:size], `"}]}`+tail
	default:
		head += `"error":{"code":-32601,"message":"no such method"}`
	}
	return concatenateStrings(head, text, tail)
}

func concatenateStrings(parts ...string) (io.Reader, int) {
	var readers []io.Reader
	size := 0
	for _, part := range parts {
		// Without LimitReader, io.Copy would convert the whole part to bytes for some writers.
		readers, size = append(readers, io.LimitReader(strings.NewReader(part), int64(len(part)))), size+len(part)
	}
	return io.MultiReader(readers...), size
}

// ServeHTTP serves the tool over Streamable HTTP, without sessions.
func ServeHTTP(w http.ResponseWriter, r *http.Request) {
	request, err := io.ReadAll(r.Body)
	if err != nil || r.Method != http.MethodPost {
		w.WriteHeader(http.StatusMethodNotAllowed)
		return
	}
	response, size := buildResponse(request)
	if w.Header().Set("Content-Type", "application/json"); size == 0 {
		w.WriteHeader(http.StatusAccepted)
	}
	_, _ = io.Copy(w, response) // The caller reports a broken connection.
}

// ServeStdio serves the tool over in and out, one request at a time, until in reaches EOF.
func ServeStdio(in io.Reader, out io.Writer) error {
	lines := bufio.NewScanner(in)
	lines.Buffer(nil, 32<<20)
	for lines.Scan() {
		response, _ := buildResponse(lines.Bytes())
		if _, err := io.Copy(out, response); err != nil {
			return err
		}
	}
	return lines.Err()
}
