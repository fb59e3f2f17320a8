import { AIMessage, type BaseMessage, ToolMessage } from "@langchain/core/messages";
import { DynamicStructuredTool, type StructuredToolInterface, type ToolRunnableConfig } from "@langchain/core/tools";
import { toJsonSchema } from "@langchain/core/utils/json_schema";
import { getCurrentTaskInput, interrupt } from "@langchain/langgraph";

import type { Operation } from "../api.ts";
import { stringifyJson } from "../json.ts";
import type { WorkerTool } from "../tool.ts";
import { findUnsettled, type GuardedCall } from "./guarded-call.ts";
import { formatOutcome } from "./outcome.ts";
import { BaseGuard, type GuardOptions, type IncludedTool, Toolbox } from "./toolbox.ts";

export type { GuardOptions };

/** The value of the interrupt of a paused call. */
export interface WritInterrupt {
  /** The operation that awaits approval, or whose outcome is unknown. */
  writ: Operation;
  toolCall: { id: string; name: string; args: unknown };
}

/** The resume value that rejects a paused call. Any other value makes the call check its operation again. */
export interface Rejection {
  /** The ID of the operation in the interrupt. */
  reject: string;
  /** The text that the model gets. */
  message?: string;
}

const DEFAULT_REJECTION_MESSAGE = "The user rejected the call. It did not run.";

/** Returns the rejections among the task's resume values. It reads LangGraph's scratchpad, because `interrupt` would consume them. */
function listRejections(config: ToolRunnableConfig): Rejection[] {
  const scratchpad = config.configurable?.__pregel_scratchpad as { resume?: unknown[]; nullResume?: unknown } | undefined;
  const resumeValues = [...(scratchpad?.resume ?? []), scratchpad?.nullResume] as (Partial<Rejection> | null | undefined)[];
  return resumeValues.filter((value): value is Rejection => typeof value?.reject === "string");
}

/** Tools for `createAgent` or `ToolNode` whose calls go through writ. */
export class Guard extends BaseGuard {
  readonly tools: DynamicStructuredTool[];

  constructor(toolbox: Toolbox, tools: readonly StructuredToolInterface[]) {
    super(toolbox);
    this.tools = [
      ...tools.map((tool) => this.#buildTool(describeTool(tool), { returnDirect: tool.returnDirect, extras: tool.extras })),
      ...toolbox.includedTools.map((tool) => this.#buildTool(tool, {})),
    ];
  }

  #buildTool(
    { name, description, inputSchema }: IncludedTool,
    fields: Partial<Pick<StructuredToolInterface, "returnDirect" | "extras">>,
  ): DynamicStructuredTool {
    return new DynamicStructuredTool({
      ...fields,
      name,
      description,
      schema: inputSchema,
      func: (args: unknown, _runManager, config) => this.#callTool(name, args, config ?? {}),
    });
  }

  async #callTool(name: string, args: unknown, config: ToolRunnableConfig): Promise<ToolMessage> {
    const toolCall = { id: config.toolCall?.id ?? "", name, args };
    const call = this.#createCall(toolCall, config);
    const buildMessage = (content: string, isSuccess: boolean): ToolMessage =>
      new ToolMessage({ name, tool_call_id: toolCall.id, content, status: isSuccess ? "success" : "error" });
    for (const { reject, message } of listRejections(config)) {
      if (await call.wasBlockedBy(reject)) return buildMessage(message ?? DEFAULT_REJECTION_MESSAGE, false);
    }
    for (;;) {
      const answer = await call.advance();
      const unsettled = findUnsettled(answer);
      if (!unsettled) return buildMessage(formatOutcome(answer), answer.state === "committed");
      // On a resume the tool runs again from its start, and interrupt returns the earlier resume values in order.
      const resumeValue = interrupt<WritInterrupt, Partial<Rejection> | null>({ writ: unsettled, toolCall });
      if (resumeValue?.reject === unsettled.id) {
        const lateAnswer = await call.reject();
        return buildMessage(lateAnswer ? formatOutcome(lateAnswer) : (resumeValue.message ?? DEFAULT_REJECTION_MESSAGE), false);
      }
      // The calls of one ToolNode share their resume values, so this one may reject a sibling.
      if (resumeValue?.reject) await call.cancelOperation(resumeValue.reject);
    }
  }

  #createCall(toolCall: WritInterrupt["toolCall"], config: ToolRunnableConfig): GuardedCall {
    const { writ_run, thread_id } = (config.configurable ?? {}) as { writ_run?: string; thread_id?: string | number };
    const run = writ_run ?? thread_id?.toString();
    if (!run) throw new TypeError("the run has no name: set configurable.thread_id or configurable.writ_run");
    const state = getCurrentTaskInput<BaseMessage[] | { messages?: BaseMessage[] }>(config);
    const messages = Array.isArray(state) ? state : (state.messages ?? []);
    const responseIndex = messages.findLastIndex(
      (message) => AIMessage.isInstance(message) && message.tool_calls?.some(({ id }) => id === toolCall.id),
    );
    const response = messages[responseIndex] as AIMessage | undefined;
    if (!response) throw new TypeError(`the state's messages have no tool call with the ID ${JSON.stringify(toolCall.id)}`);
    const responseId = stringifyJson([response.id, response.tool_calls?.map(({ id }) => id)]);
    const earlierOutputs = messages
      .slice(0, responseIndex)
      .filter((message) => ToolMessage.isInstance(message) && this.toolbox.hasTool(message.name))
      .map((message) => message.text);
    return this.toolbox.createCall({ run, responseId, earlierOutputs }, toolCall, { signal: config.signal });
  }
}

/** Returns a guard whose `tools` replace `tools`. The run's name is `configurable.writ_run`, or else the thread's ID. */
export async function guardTools(tools: readonly StructuredToolInterface[], options: GuardOptions = {}): Promise<Guard> {
  const functions = tools.map((tool): WorkerTool => ({
    ...describeTool(tool),
    async execute(args, job) {
      const config = { signal: job.signal, context: options.getContext?.(job) };
      const output: unknown = await tool.invoke(args, config);
      if (!ToolMessage.isInstance(output)) return output;
      if (output.status === "error") throw new Error(output.text);
      return output.text;
    },
  }));
  return new Guard(await Toolbox.open(functions, options), tools);
}

function describeTool({ name, description, schema }: StructuredToolInterface): IncludedTool {
  return { name, description, inputSchema: toJsonSchema(schema) };
}
