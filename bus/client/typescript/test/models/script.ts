// The script of a mock model. Each other file in this directory implements that model for one framework, and disables its tracing.
import { randomUUID } from "node:crypto";

export interface ScriptedCall {
  name: string;
  args: Record<string, unknown>;
}

export interface ModelScript {
  /** The calls of each response. After the last one, the model responds with the tool outputs that it got. */
  script: ScriptedCall[][];
  /** Makes the model number the calls of each response from zero. */
  reusesCallIds?: boolean;
}

/** Receives the tool outputs in each request to the model. */
export type RequestListener = (outputs: string[]) => void;

/** Returns the calls of the model's next response, with new IDs, given the number of tool outputs in its request. */
export function getNextCalls({ script, reusesCallIds }: ModelScript, outputCount: number): (ScriptedCall & { id: string })[] {
  const calls = script.find((_, index) => script.slice(0, index).flat().length === outputCount) ?? [];
  return calls.map((call, index) => ({ ...call, id: `call_${reusesCallIds ? index : randomUUID()}` }));
}
