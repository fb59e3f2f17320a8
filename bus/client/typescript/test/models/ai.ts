import { MockLanguageModelV4 } from "ai/test";

import { getNextCalls, type ModelScript, type RequestListener } from "./script.ts";

const usage = { inputTokens: { total: 0, noCache: 0, cacheRead: 0, cacheWrite: 0 }, outputTokens: { total: 0, text: 0, reasoning: 0 } };

export function createScriptedModel(script: ModelScript, onRequest?: RequestListener, finishReason?: "content-filter") {
  const generateResponse = ({ prompt }: MockLanguageModelV4["doGenerateCalls"][number]) => {
    const outputs = prompt
      .flatMap((message) => (message.role === "tool" ? message.content : []))
      .flatMap((part) => (part.type === "tool-result" ? [part.output as { value?: string; reason?: string }] : []))
      .map((output) => output.value ?? output.reason ?? "");
    onRequest?.(outputs);
    const calls = getNextCalls(script, outputs.length).map(({ id, name, args }) => ({
      type: "tool-call" as const,
      toolCallId: id,
      toolName: name,
      input: JSON.stringify(args),
    }));
    const text = outputs.join("\n");
    return {
      content: calls.length > 0 ? calls : [{ type: "text" as const, text }],
      finishReason: { unified: finishReason ?? (calls.length > 0 ? ("tool-calls" as const) : ("stop" as const)), raw: undefined },
      usage,
      warnings: [],
    };
  };
  return new MockLanguageModelV4({
    doGenerate: async (request) => generateResponse(request),
    async doStream(request) {
      const { content, ...rest } = generateResponse(request);
      return {
        stream: ReadableStream.from([...content.filter((part) => part.type === "tool-call"), { type: "finish" as const, ...rest }]),
      };
    },
  });
}
