import { AsyncLocalStorage } from "node:async_hooks";
import { inspect } from "node:util";

import type { WorkerJob, WorkerResult } from "./api.ts";
import { parseJson, stringifyJson } from "./json.ts";

const MAX_RESULT_BYTES = 4 << 20;
const MAX_ERROR_LENGTH = 16 << 10;
/** How `JSON.stringify` writes a lone surrogate. writ accepts only valid Unicode, so such a value is returned as text alone. */
const ESCAPED_SURROGATE = /(?<!\\)(?:\\\\)*\\ud[89a-f]/;

export type JsonSchema = Record<string, unknown>;

/** A schema that implements Standard Schema and Standard JSON Schema, such as one of Zod. */
export interface StandardSchema<Output> {
  readonly "~standard": {
    validate(value: unknown): ValidationResult<Output> | Promise<ValidationResult<Output>>;
    readonly jsonSchema: { input(options: { target: "draft-2020-12" }): JsonSchema };
  };
}

type ValidationResult<Output> =
  | { readonly value: Output; readonly issues?: undefined }
  | { readonly issues: readonly { readonly message: string }[] };

/** One call of a tool. */
export interface Job extends WorkerJob {
  /** Aborts when the call times out or is cancelled. */
  signal: AbortSignal;
}

/** A function that a worker serves. */
export interface WorkerTool<Args = unknown> {
  name: string;
  description?: string;
  inputSchema: JsonSchema;
  /** Declares that the function has no side effects. */
  readOnly?: boolean;
  /** A string is returned as text, and another value as JSON. An exception makes the operation `failed`. */
  execute(args: Args, job: Job): unknown;
}

/** A tool throws this error if it cannot tell whether its effect happened. The operation is then `outcome_unknown`. */
export class OutcomeUnknownError extends Error {
  override readonly name = "OutcomeUnknownError";
}

const jobStorage = new AsyncLocalStorage<Job>();

/** Returns the job of the tool function that is running, with its verified caller and its operation's ID. */
export function getCurrentJob(): Job {
  const job = jobStorage.getStore();
  if (!job) throw new Error("getCurrentJob was called outside a function that a worker serves");
  return job;
}

/** Returns a tool whose JSON Schema and argument type are derived from `inputSchema`. */
export function defineTool<Args>(tool: Omit<WorkerTool<Args>, "inputSchema"> & { inputSchema: StandardSchema<Args> }): WorkerTool {
  const schema = tool.inputSchema["~standard"];
  return {
    ...tool,
    inputSchema: schema.jsonSchema.input({ target: "draft-2020-12" }),
    async execute(args, job) {
      const result = await schema.validate(args);
      if (result.issues) throw new TypeError(`the arguments are invalid: ${result.issues.map((issue) => issue.message).join("; ")}`);
      return tool.execute(result.value, job);
    },
  };
}

/** Returns the MCP definition of `tool`. */
export function buildDefinition({ name, description, inputSchema, readOnly }: WorkerTool): object {
  return { name, description, inputSchema, annotations: readOnly ? { readOnlyHint: true } : undefined };
}

/** Calls `tool`, and returns the outcome of `job`. It never rejects. */
export async function runJob(tool: WorkerTool | undefined, job: Job): Promise<WorkerResult> {
  const { id, signal } = job;
  let output: unknown;
  try {
    if (!tool) throw new Error(`the worker has no tool ${JSON.stringify(job.tool)}`);
    output = await jobStorage.run(job, () => tool.execute(job.args, job));
  } catch (error) {
    return signal.aborted || error instanceof OutcomeUnknownError
      ? { id, error: `the function did not finish: ${formatError(error)}` }
      : { id, result: { content: [{ type: "text", text: formatError(error) }], isError: true } };
  }
  try {
    const text = typeof output === "string" ? output.toWellFormed() : (stringifyJson(output) ?? "null");
    const result = {
      content: [{ type: "text", text }],
      structuredContent: typeof output === "object" && text.startsWith("{") && !ESCAPED_SURROGATE.test(text) ? parseJson(text) : undefined,
    };
    return Buffer.byteLength(stringifyJson(result)) > MAX_RESULT_BYTES ? { id, result: {}, too_large: true } : { id, result };
  } catch (error) {
    return { id, error: `the function returned a value that cannot be encoded: ${formatError(error)}` };
  }
}

export function formatError(error: unknown): string {
  return (Error.isError(error) ? error.message : inspect(error)).slice(0, MAX_ERROR_LENGTH).toWellFormed();
}
