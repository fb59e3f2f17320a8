import { generateText, isStepCount, type ModelMessage, streamText, tool } from "ai";

import { guardTools } from "../../src/adapters/ai.ts";
import { createScriptedModel } from "../models/ai.ts";
import { type CreateAgent, orderSchema, TOOL_NAMES } from "./scenario.ts";

export const createTestAgent: CreateAgent = async (callFunction, options) => {
  const tools = TOOL_NAMES.map(
    (name) => [name, tool({ description: name, inputSchema: orderSchema, execute: (args) => callFunction(name, args) })] as const,
  );
  const guard = await guardTools(Object.fromEntries(tools), options);
  return {
    [Symbol.asyncDispose]: () => guard.close(),
    async run(scenario) {
      const { resume } = scenario;
      let outputs: string[] = [];
      const saved = resume && (JSON.parse(resume.state) as { messages: ModelMessage[]; approvalIds: string[] });
      const decision = resume?.isRejected ? { approved: false, reason: "rejected by the user" } : { approved: true };
      const input: ModelMessage[] = saved
        ? [
            ...saved.messages,
            { role: "tool", content: saved.approvalIds.map((approvalId) => ({ type: "tool-approval-response", approvalId, ...decision })) },
          ]
        : [{ role: "user", content: "help" }];
      const request = {
        ...(await guard.prepare({ run: scenario.run, messages: input })),
        model: createScriptedModel(scenario, (latest) => (outputs = latest)),
        stopWhen: isStepCount(10),
        telemetry: { isEnabled: false },
        toolApproval: scenario.hasGuardrail ? () => ({ type: "denied" as const, reason: "blocked by the guardrail" }) : undefined,
      };
      const result = scenario.isStreamed ? streamText(request) : await generateText(request);
      const messages = [...input, ...(await result.responseMessages)];
      const approvalIds = (await result.finalStep).content.flatMap((part) =>
        part.type === "tool-approval-request" ? [part.approvalId] : [],
      );
      return { outputs, pausedState: approvalIds.length > 0 ? JSON.stringify({ messages, approvalIds }) : undefined };
    },
  };
};
