export type * from "./api.ts";
export { Client, type Delegation, type EventOptions, isRunning, isUnsettled } from "./client.ts";
export { parseJson, stringifyJson } from "./json.ts";
export { getResultText, getStructuredResult } from "./result.ts";
export { defineTool, getCurrentJob, type Job, type JsonSchema, OutcomeUnknownError, type StandardSchema, type WorkerTool } from "./tool.ts";
export { type ClientOptions, RefusalError, type RequestOptions, type TokenProvider, TransportError } from "./transport.ts";
export type { Worker, WorkerOptions } from "./worker.ts";
