import { Client } from "../client.ts";
import type { Job, JsonSchema, WorkerTool } from "../tool.ts";
import type { Worker } from "../worker.ts";
import { type CallOptions, GuardedCall, type ToolCall, type Turn } from "./guarded-call.ts";

export interface GuardOptions {
  /** The agent's client. The default uses `WRIT_URL` and `WRIT_TOKEN`. */
  client?: Client;
  /** The worker upstream as which this process serves the functions. If it is omitted, another process must serve them. */
  upstream?: string;
  /** A client with the own token of the upstream's workload. The default uses `WRIT_URL` and `WRIT_WORKER_TOKEN`. */
  workerClient?: Client;
  /** The upstream's `prefix` in writ's configuration, if it has one. */
  prefix?: string;
  /** The names of the functions that have no side effects. */
  readOnly?: readonly string[];
  /** The names of other tools in writ to offer to the model, or `"all"`. */
  include?: readonly string[] | "all";
  /** Returns the framework context that a function receives. The caller's context does not pass through writ. */
  getContext?: (job: Job) => unknown;
}

/** The definition of a tool that another upstream serves. */
export interface IncludedTool {
  name: string;
  description: string;
  inputSchema: JsonSchema;
}

/** The part of a guard that does not depend on the framework: its client, its worker and its tool names. */
export class Toolbox {
  readonly includedTools: readonly IncludedTool[];
  readonly #client: Client;
  readonly #worker: Worker | undefined;
  /** Maps the name that the model uses to the name in writ. */
  readonly #writNames: Map<string, string>;

  private constructor(client: Client, worker: Worker | undefined, writNames: Map<string, string>, includedTools: IncludedTool[]) {
    this.includedTools = includedTools;
    this.#client = client;
    this.#worker = worker;
    this.#writNames = new Map([...writNames, ...includedTools.map(({ name }) => [name, name] as const)]);
  }

  /** Lists the included tools, and serves `functions` if `options` names an upstream. */
  static async open(functions: readonly WorkerTool[], options: GuardOptions): Promise<Toolbox> {
    const { client = new Client(), upstream, prefix = "", readOnly = [], include } = options;
    const writNames = new Map(functions.map(({ name }) => [name, prefix + name]));
    requireKnownNames("readOnly", readOnly, [...writNames.keys()]);
    const includedTools = include ? await listIncludedTools(client, include, new Set([...writNames].flat())) : [];
    const tools = functions.map((tool) => ({ ...tool, readOnly: readOnly.includes(tool.name) }));
    const worker =
      upstream === undefined ? undefined : await (options.workerClient ?? createWorkerClient()).startWorker({ upstream, tools });
    return new Toolbox(client, worker, writNames, includedTools);
  }

  hasTool(name: string | undefined): boolean {
    return name !== undefined && this.#writNames.has(name);
  }

  createCall(turn: Turn, call: ToolCall, options: CallOptions): GuardedCall {
    return new GuardedCall(this.#client, turn, { ...call, tool: this.#writNames.get(call.name) ?? call.name }, options);
  }

  async close(): Promise<void> {
    await this.#worker?.stop();
  }
}

/** The base class of each adapter's guard. */
export class BaseGuard implements AsyncDisposable {
  protected readonly toolbox: Toolbox;

  constructor(toolbox: Toolbox) {
    this.toolbox = toolbox;
  }

  /** Finishes the calls that this process is serving, and stops its worker. */
  close(): Promise<void> {
    return this.toolbox.close();
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }
}

function createWorkerClient(): Client {
  const token = process.env.WRIT_WORKER_TOKEN;
  if (!token) throw new TypeError("upstream requires the workload's token: pass workerClient, or set WRIT_WORKER_TOKEN");
  return new Client({ token });
}

async function listIncludedTools(client: Client, include: readonly string[] | "all", ownNames: Set<string>): Promise<IncludedTool[]> {
  const tools = (await client.listTools()).filter(({ name, definition }) => definition && !ownNames.has(name));
  if (include !== "all")
    requireKnownNames(
      "include",
      include,
      tools.map(({ name }) => name),
    );
  return tools
    .filter(({ name }) => include === "all" || include.includes(name))
    .map(({ name, description = "", definition }) => ({
      name,
      description,
      inputSchema: (definition as { inputSchema: JsonSchema }).inputSchema,
    }));
}

function requireKnownNames(option: string, names: readonly string[], knownNames: readonly string[]): void {
  const unknownName = names.find((name) => !knownNames.includes(name));
  if (unknownName !== undefined)
    throw new TypeError(`${option} has ${JSON.stringify(unknownName)}, expected one of: ${knownNames.join(", ")}`);
}
