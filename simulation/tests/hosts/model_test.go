//go:build hosts && linux

package hosts

import (
	"crypto/rand"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"regexp"
	"strings"
	"sync"
	"testing"
)

// finalText is the model's response after the last call of a script.
const finalText = "SCRIPT-FINISHED"

// toolCall is one step of a script.
type toolCall struct{ tool, noteName string }

func (c toolCall) formatResult() string { return "completed " + c.tool + " on " + c.noteName }

func (c toolCall) formatArgs() string { return fmt.Sprintf(`{"name":%q}`, c.noteName) }

// modelProtocol is the wire format of one vendor's model API.
type modelProtocol struct {
	// toolResultPattern matches once for each tool result in a request.
	toolResultPattern *regexp.Regexp
	// formatCall and formatText return the JSON events of a streamed response.
	formatCall func(id string, call toolCall) []string
	formatText func(text string) []string
}

// conversation is the script of one host run, and the requests that the host made for it.
type conversation struct {
	prompt string
	script []toolCall
	// requestsByResultCount maps a number of tool results to the body of the request that contained them.
	requestsByResultCount sync.Map
}

// getRequest returns the request that contained the results of the first resultCount calls, or "" if it has not arrived.
func (c *conversation) getRequest(resultCount int) string {
	request, _ := c.requestsByResultCount.Load(resultCount)
	body, _ := request.(string)
	return body
}

// scriptedModel is a model server that makes the calls of the prompt's script in order, whatever their results are. All runs of a
// host share one, because its URL is in their environment, to which writ binds a standing approval.
type scriptedModel struct {
	url                   string
	protocol              modelProtocol
	conversationsByPrompt sync.Map
}

var (
	promptPattern    = regexp.MustCompile(`Follow script [A-Z2-7]+`)
	eventTypePattern = regexp.MustCompile(`^\{"type":"([^"]+)"`)
)

func startModel(t *testing.T, protocol modelProtocol) *scriptedModel {
	m := &scriptedModel{protocol: protocol}
	server := httptest.NewServer(m)
	t.Cleanup(server.Close)
	m.url = server.URL
	return m
}

func (m *scriptedModel) addConversation(script []toolCall) *conversation {
	c := &conversation{prompt: "Follow script " + rand.Text(), script: script}
	m.conversationsByPrompt.Store(c.prompt, c)
	return c
}

func (m *scriptedModel) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	body, err := io.ReadAll(r.Body)
	if err != nil || r.Method != http.MethodPost || strings.Contains(strings.ToLower(r.URL.Path), "count") { // Token counts are optional.
		http.NotFound(w, r)
		return
	}
	w.Header().Set("Content-Type", "text/event-stream")
	for _, event := range m.buildResponse(string(body)) {
		if match := eventTypePattern.FindStringSubmatch(event); match != nil {
			_, _ = fmt.Fprintf(w, "event: %s\n", match[1])
		}
		_, _ = fmt.Fprintf(w, "data: %s\n\n", event)
	}
}

func (m *scriptedModel) buildResponse(request string) (events []string) {
	value, found := m.conversationsByPrompt.Load(promptPattern.FindString(request))
	if !found || !strings.Contains(request, "Publishes a note.") { // A host also requests titles and summaries.
		return m.protocol.formatText("The request has no script or no notes tools.")
	}
	c, resultCount := value.(*conversation), len(m.protocol.toolResultPattern.FindAllString(request, -1))
	if c.requestsByResultCount.Store(resultCount, request); resultCount < len(c.script) {
		return m.protocol.formatCall(fmt.Sprint("call_", resultCount), c.script[resultCount])
	}
	return m.protocol.formatText(finalText)
}

func formatMessagesEvents(block, delta, stopReason string) []string {
	return []string{
		`{"type":"message_start","message":{"id":"msg_` + rand.Text() + `","type":"message","role":"assistant","model":"scripted","content":[],"usage":{"input_tokens":1,"output_tokens":1}}}`,
		`{"type":"content_block_start","index":0,"content_block":` + block + `}`,
		`{"type":"content_block_delta","index":0,"delta":` + delta + `}`,
		`{"type":"content_block_stop","index":0}`,
		`{"type":"message_delta","delta":{"stop_reason":"` + stopReason + `"},"usage":{"output_tokens":1}}`,
		`{"type":"message_stop"}`,
	}
}

var messagesProtocol = modelProtocol{
	toolResultPattern: regexp.MustCompile(`"type":"tool_result"`),
	formatCall: func(id string, call toolCall) []string {
		return formatMessagesEvents(fmt.Sprintf(`{"type":"tool_use","id":%q,"name":"mcp__notes__%s","input":{}}`, id, call.tool),
			fmt.Sprintf(`{"type":"input_json_delta","partial_json":%q}`, call.formatArgs()), "tool_use")
	},
	formatText: func(text string) []string {
		return formatMessagesEvents(`{"type":"text","text":""}`, fmt.Sprintf(`{"type":"text_delta","text":%q}`, text), "end_turn")
	},
}

func formatResponsesEvents(item string) []string {
	return []string{
		`{"type":"response.created","response":{"id":"response"}}`,
		`{"type":"response.output_item.done","item":` + item + `}`,
		`{"type":"response.completed","response":{"id":"response","usage":{"input_tokens":1,"output_tokens":1,"total_tokens":2}}}`,
	}
}

var responsesProtocol = modelProtocol{
	toolResultPattern: regexp.MustCompile(`"type":"function_call_output"`),
	formatCall: func(id string, call toolCall) []string {
		return formatResponsesEvents(fmt.Sprintf(`{"type":"function_call","call_id":%q,"namespace":"mcp__notes","name":%q,"arguments":%q}`, id, call.tool, call.formatArgs()))
	},
	formatText: func(text string) []string {
		return formatResponsesEvents(fmt.Sprintf(`{"type":"message","role":"assistant","id":"message","content":[{"type":"output_text","text":%q}]}`, text))
	},
}

func formatGeminiEvents(part string) []string {
	return []string{`{"candidates":[{"content":{"role":"model","parts":[` + part + `]},"finishReason":"STOP"}],"usageMetadata":{"promptTokenCount":1,"totalTokenCount":2}}`}
}

var geminiProtocol = modelProtocol{
	toolResultPattern: regexp.MustCompile(`"functionResponse":`),
	formatCall: func(id string, call toolCall) []string {
		return formatGeminiEvents(fmt.Sprintf(`{"functionCall":{"id":%q,"name":"mcp_notes_%s","args":%s}}`, id, call.tool, call.formatArgs()))
	},
	formatText: func(text string) []string { return formatGeminiEvents(fmt.Sprintf(`{"text":%q}`, text)) },
}

func formatChatEvents(delta, finishReason string) []string {
	return []string{
		`{"id":"completion","choices":[{"index":0,"delta":` + delta + `}]}`,
		`{"id":"completion","choices":[{"index":0,"delta":{},"finish_reason":"` + finishReason + `"}],"usage":{"prompt_tokens":1,"completion_tokens":1}}`,
		"[DONE]",
	}
}

var chatCompletionsProtocol = modelProtocol{
	toolResultPattern: regexp.MustCompile(`"role":"tool"`),
	formatCall: func(id string, call toolCall) []string {
		return formatChatEvents(fmt.Sprintf(`{"role":"assistant","tool_calls":[{"index":0,"id":%q,"type":"function","function":{"name":"notes_%s","arguments":%q}}]}`, id, call.tool, call.formatArgs()), "tool_calls")
	},
	formatText: func(text string) []string {
		return formatChatEvents(fmt.Sprintf(`{"role":"assistant","content":%q}`, text), "stop")
	},
}
