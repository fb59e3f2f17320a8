import { asSchema, jsonSchema, type ModelMessage, type Tool, type ToolApprovalResponse, type ToolExecutionOptions, type ToolSet } from "ai";

import type { JsonSchema, WorkerTool } from "../tool.ts";
import { type CallOptions, findUnsettled, type GuardedCall, type ToolCall } from "./guarded-call.ts";
import { formatOutcome } from "./outcome.ts";
import { BaseGuard, type GuardOptions, Toolbox } from "./toolbox.ts";

export type { GuardOptions };

export interface RunOptions extends Pick<CallOptions, "onPause"> {
  /** The name of the conversation. It must be the same after a restart. */
  run: string;
  messages: ModelMessage[];
}

type AnyTool = ToolSet[string];
type CallContext = Pick<ToolExecutionOptions<unknown>, "toolCallId" | "messages" | "abortSignal">;

/** Prepares calls of `generateText`, `streamText` or an agent, so that their tool calls go through writ. */
export class Guard extends BaseGuard {
  readonly #tools: ToolSet;
  /** The calls of each step. The SDK passes the same `messages` array to all calls of one step, and omits the response itself. */
  readonly #steps = new WeakMap<ModelMessage[], { firstCall: ToolCall; nonce: string; calls: Map<string, GuardedCall> }>();

  constructor(toolbox: Toolbox, tools: ToolSet) {
    super(toolbox);
    const includedTools = toolbox.includedTools.map(({ name, description, inputSchema }) => [
      name,
      { description, inputSchema: jsonSchema(inputSchema) },
    ]);
    this.#tools = { ...tools, ...(Object.fromEntries(includedTools) as ToolSet) };
  }

  /** Returns the `tools` and `messages` to pass to the SDK. It cancels in writ each call that `messages` rejects. */
  async prepare(options: RunOptions): Promise<{ tools: ToolSet; messages: ModelMessage[] }> {
    const tools = Object.entries(this.#tools).map(([name, tool]) => [
      name,
      this.toolbox.hasTool(name) ? this.#buildTool(name, tool, options) : tool,
    ]);
    return { tools: Object.fromEntries(tools) as ToolSet, messages: await this.#applyRejections(options) };
  }

  #buildTool(name: string, tool: AnyTool, options: RunOptions): AnyTool {
    const schema = asSchema<unknown>(tool.inputSchema);
    const getCall = (args: unknown, context: CallContext): GuardedCall => this.#getCall(name, args, context, options);
    const hooks = {
      // writ gets the model's input, and the worker applies the schema's defaults and transforms to it.
      inputSchema: jsonSchema<unknown>(() => schema.jsonSchema, {
        async validate(value) {
          const result = await schema.validate?.(value);
          return result?.success === false ? result : { success: true, value };
        },
      }),
      async onInputAvailable(event) {
        getCall(event.input, event); // needsApproval does not receive the abort signal.
        await (tool as Tool<unknown>).onInputAvailable?.({ ...event, input: await parseInput(tool, event.input) });
      },
      async needsApproval(args, context) {
        const { needsApproval } = tool as Tool<unknown>;
        if (typeof needsApproval === "function" ? await needsApproval(await parseInput(tool, args), context) : needsApproval) return true;
        const call = getCall(args, context);
        // The SDK can still discard the response, so a call that would run at once is left to execute.
        const prediction = await call.predict();
        if (!findUnsettled(prediction) || (prediction.state === "started" && !prediction.id)) return false;
        return findUnsettled(await call.advance()) !== undefined;
      },
      execute: async (args, context) => formatOutcome(await getCall(args, context).complete()),
    } satisfies Tool<unknown, string>;
    return { ...tool, ...hooks, outputSchema: undefined, toModelOutput: undefined };
  }

  #getCall(
    name: string,
    args: unknown,
    { toolCallId, messages, abortSignal }: CallContext,
    { run, onPause }: RunOptions,
    isRejected = false,
  ): GuardedCall {
    const toolCall = { id: toolCallId, name, args };
    const { firstCall, nonce, calls } = this.#steps.getOrInsertComputed(messages, () => ({
      firstCall: toolCall,
      nonce: crypto.randomUUID(),
      calls: new Map(),
    }));
    const paused = this.#findPausedResponse(messages, toolCallId, isRejected);
    const responseId = paused?.firstCall ?? firstCall;
    const createCall = (): GuardedCall => {
      const earlierOutputs = this.#listOutputs(messages.slice(0, paused?.index));
      return this.toolbox.createCall({ run, responseId, nonce, earlierOutputs }, toolCall, { signal: abortSignal, onPause });
    };
    return paused ? createCall() : calls.getOrInsertComputed(toolCallId, createCall);
  }

  /** Returns the last response in `messages` if it has the call `toolCallId`, and that call is rejected or has no result yet. */
  #findPausedResponse(
    messages: ModelMessage[],
    toolCallId: string,
    isRejected: boolean,
  ): { index: number; firstCall?: ToolCall } | undefined {
    const index = messages.findLastIndex((message) => message.role === "assistant");
    const parts = listParts(messages.slice(Math.max(index, 0)));
    const calls = parts.flatMap((part) =>
      part.type === "tool-call" && this.toolbox.hasTool(part.toolName)
        ? [{ id: part.toolCallId, name: part.toolName, args: part.input }]
        : [],
    );
    const outputsById = new Map(parts.flatMap((part) => (part.type === "tool-result" ? [[part.toolCallId, part.output] as const] : [])));
    if (!calls.some(({ id }) => id === toolCallId) || (outputsById.has(toolCallId) && !isRejected)) return undefined;
    // The SDK answers a call whose input is invalid with an error, and does not pass it to the tool's hooks.
    return { index, firstCall: calls.find(({ id }) => !outputsById.get(id)?.type.startsWith("error-")) };
  }

  #listOutputs(messages: ModelMessage[]): string[] {
    return listParts(messages).flatMap((part) => {
      if (part.type !== "tool-result" || !this.toolbox.hasTool(part.toolName)) return [];
      if (part.output.type === "execution-denied") return [part.output.reason ?? ""];
      return part.output.type === "text" ? [part.output.value] : [];
    });
  }

  /** Cancels the calls that the last message rejects. If one has already run, its outcome becomes the reason that the model gets. */
  async #applyRejections(options: RunOptions): Promise<ModelMessage[]> {
    const { messages } = options;
    const lastMessage = messages.at(-1);
    if (lastMessage?.role !== "tool") return messages;
    const parts = listParts(messages);
    let { content } = lastMessage;
    for (const response of content.filter(
      (part): part is ToolApprovalResponse => part.type === "tool-approval-response" && !part.approved,
    )) {
      const request = parts
        .filter((part) => part.type === "tool-approval-request")
        .findLast((part) => part.approvalId === response.approvalId);
      const toolCall = parts.filter((part) => part.type === "tool-call").findLast((part) => part.toolCallId === request?.toolCallId);
      if (!toolCall || !this.toolbox.hasTool(toolCall.toolName)) continue;
      const lateAnswer = await this.#getCall(
        toolCall.toolName,
        toolCall.input,
        { toolCallId: toolCall.toolCallId, messages },
        options,
        true,
      ).reject();
      if (!lateAnswer) continue;
      const reason = formatOutcome(lateAnswer);
      content = content.map((part) => {
        if (part === response) return { ...response, reason };
        // convertToModelMessages adds a result for each rejected call.
        return part.type === "tool-result" && part.toolCallId === toolCall.toolCallId
          ? { ...part, output: { type: "execution-denied", reason } }
          : part;
      });
    }
    return messages.with(-1, { ...lastMessage, content });
  }
}

/** Returns a guard for `tools`. A tool that has no `execute` is passed through unguarded. */
export async function guardTools(tools: ToolSet, options: GuardOptions = {}): Promise<Guard> {
  const functions = Object.entries(tools)
    .filter(([, tool]) => tool.execute)
    .map(([name, tool]) => buildWorkerTool(name, tool as Tool<unknown, unknown>, options));
  return new Guard(await Toolbox.open(await Promise.all(functions), options), tools);
}

async function buildWorkerTool(name: string, tool: Tool<unknown, unknown>, options: GuardOptions): Promise<WorkerTool> {
  return {
    name,
    description: typeof tool.description === "string" ? tool.description : undefined,
    inputSchema: (await asSchema(tool.inputSchema).jsonSchema) as JsonSchema,
    async execute(args, job) {
      const input = await parseInput(tool, args);
      const toolCallId = job.operation;
      let output: unknown = await tool.execute?.(input, {
        toolCallId,
        messages: [],
        abortSignal: job.signal,
        context: options.getContext?.(job),
      });
      // The last value of a generator is its result.
      if (Symbol.asyncIterator in Object(output)) for await (const value of output as AsyncIterable<unknown>) output = value;
      const modelOutput = await tool.toModelOutput?.({ toolCallId, input, output });
      return modelOutput && "value" in modelOutput ? modelOutput.value : (modelOutput ?? output);
    },
  };
}

async function parseInput(tool: AnyTool, args: unknown): Promise<unknown> {
  const result = await asSchema<unknown>(tool.inputSchema).validate?.(args);
  if (result?.success === false) throw result.error;
  return result ? result.value : args;
}

function listParts(messages: ModelMessage[]): Exclude<ModelMessage["content"], string>[number][] {
  return messages.flatMap<Exclude<ModelMessage["content"], string>[number]>(({ content }) => (typeof content === "string" ? [] : content));
}
