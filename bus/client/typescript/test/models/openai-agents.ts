import { type AgentInputItem, setTraceProcessors, setTracingDisabled } from "@openai/agents";
import { assistantMessage, functionCall, modelResponder, ScriptedModel } from "@openai/agents/testing";

import { getNextCalls, type ModelScript, type RequestListener } from "./script.ts";

setTracingDisabled(true);
setTraceProcessors([]);

export function createScriptedModel(script: ModelScript, onRequest?: RequestListener) {
  const step = modelResponder(({ request }) => {
    const outputs = (request.input as AgentInputItem[]).flatMap((item) =>
      item.type === "function_call_result" ? [(item.output as { text: string }).text] : [],
    );
    onRequest?.(outputs);
    const calls = getNextCalls(script, outputs.length).map(({ id, name, args }) => functionCall(name, args, { callId: id }));
    return calls.length > 0 ? calls : [assistantMessage(outputs.join("\n"))];
  });
  return new ScriptedModel(Array.from({ length: 10 }, () => step));
}
