import { deserialize, serialize } from "node:v8";

import { Command, MemorySaver } from "@langchain/langgraph";
import { createAgent, createMiddleware, tool, ToolMessage } from "langchain";

import { guardTools, type WritInterrupt } from "../../src/adapters/langgraph.ts";
import { createScriptedModel } from "../models/langgraph.ts";
import { type CreateAgent, orderSchema, TOOL_NAMES } from "./scenario.ts";

const guardrail = createMiddleware({
  name: "guardrail",
  wrapToolCall: ({ toolCall }) => new ToolMessage({ tool_call_id: toolCall.id ?? "", content: "blocked by the guardrail" }),
});

interface SavedRun extends Pick<MemorySaver, "storage" | "writes"> {
  interrupts: { id: string; value: WritInterrupt }[];
}

export const createTestAgent: CreateAgent = async (callFunction, options) => {
  const guard = await guardTools(
    TOOL_NAMES.map((name) => tool((args) => callFunction(name, args), { name, description: name, schema: orderSchema })),
    options,
  );
  return {
    [Symbol.asyncDispose]: () => guard.close(),
    async run(scenario) {
      const { resume } = scenario;
      let outputs: string[] = [];
      const model = createScriptedModel(scenario, (latest) => (outputs = latest));
      const checkpointer = new MemorySaver();
      const saved = resume && (deserialize(Buffer.from(resume.state, "base64")) as SavedRun);
      if (saved) Object.assign(checkpointer, { storage: saved.storage, writes: saved.writes });
      const decisions = saved?.interrupts.map(
        ({ id, value }) => [id, resume?.isRejected ? { reject: value.writ.id, message: "rejected by the user" } : true] as const,
      );
      const input = decisions ? new Command({ resume: Object.fromEntries(decisions) }) : { messages: [{ role: "user", content: "help" }] };
      const agent = createAgent({ model, tools: guard.tools, checkpointer, middleware: scenario.hasGuardrail ? [guardrail] : [] });
      const config = { configurable: { thread_id: scenario.run } };
      const chunks = scenario.isStreamed ? await Array.fromAsync(await agent.stream(input, config)) : [await agent.invoke(input, config)];
      const interrupts = chunks.flatMap((chunk) => (chunk as { __interrupt__?: unknown[] }).__interrupt__ ?? []);
      return {
        outputs,
        pausedState:
          interrupts.length === 0
            ? undefined
            : serialize({ storage: checkpointer.storage, writes: checkpointer.writes, interrupts }).toString("base64"),
      };
    },
  };
};
