import { AsyncLocalStorage } from "node:async_hooks";

import {
  type Agent,
  type AgentInputItem,
  type CallModelInputFilter,
  type FunctionTool,
  type IndividualRunOptions,
  type NonStreamRunOptions,
  type RunContext,
  Runner,
  type RunResult,
  RunState,
  type StreamedRunResult,
  type StreamRunOptions,
  type Tool,
  type ToolGuardrailFunctionOutput,
  type ToolInputGuardrailDefinition,
} from "@openai/agents";

import { isJsonObject } from "../json.ts";
import { type CallOptions, findUnsettled, type GuardedCall, type ToolCall } from "./guarded-call.ts";
import { buildWorkerTool } from "./openai-agents-worker.ts";
import { formatOutcome } from "./outcome.ts";
import { BaseGuard, type GuardOptions, type IncludedTool, Toolbox } from "./toolbox.ts";

export type { GuardOptions };

export interface RunOptions extends Pick<CallOptions, "onPause"> {
  /** The name of the conversation. It must be the same after a restart. */
  run: string;
  /** The default is a `Runner` with the SDK's default configuration. */
  runner?: Runner;
}

// oxlint-disable-next-line typescript/no-explicit-any -- The SDK's own signatures have this constraint.
type AnyAgent = Agent<any, any>;

/** The model response whose calls are running. */
interface ResponseScope {
  agent: AnyAgent;
  /** The conversation that precedes the response. */
  input: AgentInputItem[];
  firstCall?: ToolCall;
  nonce: string;
  calls: Map<string, GuardedCall>;
  /** For each call, the outputs of its input guardrails that have run. */
  guardrailOutputs: Map<string, ToolGuardrailFunctionOutput[]>;
  /** The calls that writ recorded before a pause. They have passed their guardrails. */
  recordedCallIds: Set<string>;
}

interface RunScope extends CallOptions {
  run: string;
  response?: ResponseScope;
}

const ALLOW: ToolGuardrailFunctionOutput = { behavior: { type: "allow" } };

/** Runs agents whose tool calls go through writ. */
export class Guard<Context = unknown> extends BaseGuard {
  /** The tools to give to an agent. They work only within `run`. */
  readonly tools: Tool<Context>[];
  readonly #scopeStorage = new AsyncLocalStorage<RunScope>();

  constructor(toolbox: Toolbox, tools: readonly Tool<Context>[]) {
    super(toolbox);
    this.tools = [...tools, ...toolbox.includedTools.map((tool) => declareTool<Context>(tool))].map((tool) =>
      tool.type === "function" ? this.#buildTool(tool as FunctionTool<Context>) : tool,
    );
  }

  /** Like the SDK's `run`. With a `RunState`, each paused call continues, and a rejected one is cancelled in writ. */
  run<A extends AnyAgent, C = undefined>(
    agent: A,
    input: string | AgentInputItem[] | RunState<C, A>,
    options: NonStreamRunOptions<C, A> & RunOptions,
  ): Promise<RunResult<C, A>>;
  run<A extends AnyAgent, C = undefined>(
    agent: A,
    input: string | AgentInputItem[] | RunState<C, A>,
    options: StreamRunOptions<C, A> & RunOptions,
  ): Promise<StreamedRunResult<C, A>>;
  run<A extends AnyAgent, C>(
    agent: A,
    input: string | AgentInputItem[] | RunState<C, A>,
    { run, runner = new Runner(), onPause, ...options }: IndividualRunOptions<C, A> & RunOptions,
  ): Promise<unknown> {
    const scope: RunScope = { run, onPause, signal: options.signal };
    const ownFilter = options.callModelInputFilter ?? runner.config.callModelInputFilter;
    // The SDK gives a tool no access to the conversation. This hook receives it before each model call.
    const callModelInputFilter: CallModelInputFilter = async (args) => {
      const modelData = ownFilter ? await ownFilter(args) : args.modelData;
      scope.response = createResponseScope(args.agent, modelData.input);
      return modelData;
    };
    callModelInputFilter.preserveInputIdentity = ownFilter ? ownFilter.preserveInputIdentity : true;
    return this.#scopeStorage.run(scope, async () => {
      if (input instanceof RunState) await this.#restoreResponse(scope, input);
      return runner.run(agent, input, { ...options, callModelInputFilter } as NonStreamRunOptions<C, A>);
    });
  }

  /** Rebuilds the scope of the response at which `state` paused, and applies the rejections in `state`. */
  async #restoreResponse<C, A extends AnyAgent>(scope: RunScope, state: RunState<C, A>): Promise<void> {
    const { history } = state;
    const calls = (state._lastTurnResponse?.output ?? [])
      .filter((item) => item.type === "function_call")
      .filter((item) => this.toolbox.hasTool(item.name))
      .map((item) => ({ id: item.callId, name: item.name, args: parseArguments(item.arguments) }));
    // The SDK does not pass a call to needsApproval unless its arguments are a JSON object.
    const firstCall = calls.find(({ args }) => isJsonObject(args)) ?? calls[0];
    const responseIndex = history.findLastIndex((item) => item.type === "function_call" && item.callId === firstCall?.id);
    const response = {
      ...createResponseScope(state.currentAgent, responseIndex < 0 ? history : history.slice(0, responseIndex)),
      firstCall,
    };
    scope.response = response;
    for (const item of state.getInterruptions()) {
      const { rawItem } = item;
      if (rawItem.type !== "function_call" || !this.toolbox.hasTool(rawItem.name)) continue;
      const args = parseArguments(rawItem.arguments);
      const call = this.#getCall(rawItem.callId, rawItem.name, args);
      if (state._context.isToolApproved({ toolName: item.name ?? rawItem.name, callId: rawItem.callId }) === false) {
        const lateAnswer = await call.reject();
        if (lateAnswer) state.reject(item, { message: formatOutcome(lateAnswer) });
      } else if (!isJsonObject(args)) {
        // The SDK pauses on arguments that are not a JSON object, without calling needsApproval. Once approved, they are refused.
        state.approve(item);
      } else if ((await call.predict()).id) {
        response.recordedCallIds.add(rawItem.callId);
      }
    }
  }

  #buildTool(tool: FunctionTool<Context>): FunctionTool<Context> {
    const { name } = tool;
    // The SDK runs input guardrails after needsApproval, which sends the call. So needsApproval runs them first, and the SDK gets
    // the same outputs again.
    const inputGuardrails = (tool.inputGuardrails ?? []).map((guardrail, index): ToolInputGuardrailDefinition<Context> => ({
      ...guardrail,
      run: async (data) => {
        const { guardrailOutputs, recordedCallIds } = this.#getScope().response;
        if (recordedCallIds.has(data.toolCall.callId)) return ALLOW;
        const outputs = guardrailOutputs.getOrInsert(data.toolCall.callId, []);
        return (outputs[index] ??= await guardrail.run(data));
      },
    }));
    return {
      ...tool,
      // The worker applies these to the function. The guarded tool returns text, and may wait for a person.
      outputSchema: undefined,
      timeoutMs: undefined,
      inputGuardrails,
      needsApproval: async (context, args, callId = "") => {
        const call = this.#getCall(callId, name, args);
        if (await tool.needsApproval(context, args, callId)) return true;
        const toolCall = { type: "function_call", callId, name, arguments: JSON.stringify(args) } as const;
        for (const guardrail of inputGuardrails) {
          const { behavior } = await guardrail.run({
            context: context as RunContext<Context>,
            agent: this.#getScope().response.agent,
            toolCall,
          });
          if (behavior && behavior.type !== "allow") return false;
        }
        return findUnsettled(await call.advance()) !== undefined;
      },
      invoke: async (_context, input, details) =>
        formatOutcome(await this.#getCall(details?.toolCall?.callId ?? "", name, parseArguments(input)).complete()),
    };
  }

  #getScope(): RunScope & { response: ResponseScope } {
    const scope = this.#scopeStorage.getStore();
    if (!scope?.response) throw new Error("a guarded tool was called outside its guard: start the agent with guard.run");
    return { ...scope, response: scope.response };
  }

  #getCall(id: string, name: string, args: unknown): GuardedCall {
    const { run, response, ...options } = this.#getScope();
    return response.calls.getOrInsertComputed(id, () => {
      const earlierOutputs = response.input.flatMap((item) =>
        item.type === "function_call_result" && this.toolbox.hasTool(item.name) ? [getOutputText(item.output)] : [],
      );
      const call = { id, name, args };
      return this.toolbox.createCall(
        { run, responseId: (response.firstCall ??= call), nonce: response.nonce, earlierOutputs },
        call,
        options,
      );
    });
  }
}

/** Returns a guard whose `tools` replace `tools`. A tool that is not a function tool is passed through unguarded. */
export async function guardTools<Context>(tools: readonly Tool<Context>[], options: GuardOptions = {}): Promise<Guard<Context>> {
  const functions = tools.flatMap((tool) => (tool.type === "function" ? [buildWorkerTool(tool as FunctionTool<Context>, options)] : []));
  return new Guard(await Toolbox.open(functions, options), tools);
}

function createResponseScope(agent: AnyAgent, input: AgentInputItem[]): ResponseScope {
  return { agent, nonce: crypto.randomUUID(), input, calls: new Map(), guardrailOutputs: new Map(), recordedCallIds: new Set() };
}

/** Returns a function tool with the definition of `tool`. The guard supplies its implementation. */
function declareTool<Context>({ name, description, inputSchema }: IncludedTool): FunctionTool<Context> {
  return {
    type: "function",
    name,
    description,
    parameters: inputSchema as FunctionTool["parameters"],
    strict: false,
    invoke: () => Promise.reject(new Error(`tool ${name} has no local function`)),
    needsApproval: () => Promise.resolve(false),
    isEnabled: () => Promise.resolve(true),
  };
}

/** Decodes a model's arguments. Invalid JSON stays a string, which `GuardedCall` refuses. */
function parseArguments(text: string): unknown {
  try {
    return JSON.parse(text);
  } catch {
    return text;
  }
}

function getOutputText(output: Extract<AgentInputItem, { type: "function_call_result" }>["output"]): string {
  if (typeof output === "string") return output;
  return [output]
    .flat()
    .map((part) => ("text" in part ? part.text : ""))
    .join("");
}
