import { Agent, RunState, tool } from "@openai/agents";

import { guardTools } from "../../src/adapters/openai-agents.ts";
import { createScriptedModel } from "../models/openai-agents.ts";
import { type CreateAgent, orderSchema, TOOL_NAMES } from "./scenario.ts";

export const createTestAgent: CreateAgent = async (callFunction, options) => {
  const tools = TOOL_NAMES.map((name) =>
    tool<typeof orderSchema, { hasGuardrail?: boolean }>({
      name,
      description: name,
      parameters: orderSchema,
      execute: (args) => callFunction(name, args),
      inputGuardrails: [
        {
          name: "test",
          run: async ({ context }) => ({
            behavior: context.context.hasGuardrail ? { type: "rejectContent", message: "blocked by the guardrail" } : { type: "allow" },
          }),
        },
      ],
    }),
  );
  const guard = await guardTools(tools, options);
  return {
    [Symbol.asyncDispose]: () => guard.close(),
    async run(scenario) {
      let outputs: string[] = [];
      const agent = new Agent({
        name: "support",
        tools: guard.tools,
        model: createScriptedModel(scenario, (latest) => (outputs = latest)),
      });
      const state = scenario.resume && (await RunState.fromString<{ hasGuardrail?: boolean }, typeof agent>(agent, scenario.resume.state));
      if (scenario.resume?.isRejected)
        for (const item of state?.getInterruptions() ?? []) state?.reject(item, { message: "rejected by the user" });
      const runOptions = { run: scenario.run, context: { hasGuardrail: scenario.hasGuardrail } };
      const result = scenario.isStreamed
        ? await guard.run(agent, state ?? "help", { ...runOptions, stream: true })
        : await guard.run(agent, state ?? "help", runOptions);
      if ("completed" in result) await result.completed;
      return { outputs, pausedState: result.interruptions.length > 0 ? result.state.toString() : undefined };
    },
  };
};
