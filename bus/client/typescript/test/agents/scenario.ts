// The framework-independent description of a test agent. Each other file in this directory implements it with one framework.

import { z } from "zod";

import type { GuardOptions } from "../../src/adapters/toolbox.ts";
import type { ModelScript } from "../models/script.ts";

export const FRAMEWORKS = ["openai-agents", "langgraph", "ai"] as const;
export const TOOL_NAMES = ["refund", "purchase", "get_order"];

export const orderSchema = z.object({ order: z.string(), amount: z.number(), reason: z.string() });
export type OrderArgs = z.infer<typeof orderSchema>;

export interface Scenario extends ModelScript {
  run: string;
  /** The serialized state of a paused run, and the user's decision on each paused call. */
  resume?: { state: string; isRejected?: boolean };
  /** Blocks every call with the framework's own guardrail. */
  hasGuardrail?: boolean;
  isStreamed?: boolean;
}

export interface RunReport {
  /** The serialized state, if the run paused. */
  pausedState?: string;
  /** The tool outputs in the model's last request. */
  outputs: string[];
}

export interface TestAgent extends AsyncDisposable {
  run(scenario: Scenario): Promise<RunReport>;
}

export type ToolFunction = (name: string, args: OrderArgs) => Promise<unknown>;
export type CreateAgent = (callFunction: ToolFunction, options: GuardOptions) => Promise<TestAgent>;

export async function createAgent(framework: string, callFunction: ToolFunction, options: GuardOptions): Promise<TestAgent> {
  const module = (await import(`./${framework}.ts`)) as { createTestAgent: CreateAgent };
  return module.createTestAgent(callFunction, { readOnly: ["get_order"], ...options });
}
