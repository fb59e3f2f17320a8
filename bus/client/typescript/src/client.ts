import { createParser, type EventSourceMessage } from "eventsource-parser";

import type * as api from "./api.ts";
import { findInexactNumber, parseJson } from "./json.ts";
import { type ClientOptions, delay, type RequestOptions, Transport } from "./transport.ts";
import { Worker, type WorkerOptions } from "./worker.ts";

/** The server's wait ends only at an outcome, so `call` notices an approval request after this time. */
const CALL_WAIT = "1s";
const OUTCOME_WAIT = "20s";
const POLL_INTERVAL_MS = 1000;

/** The limits of a delegated token. An omitted limit is inherited. */
export type Delegation = Omit<api.TokenExchangeRequest, "grant_type" | "subject_token" | "subject_token_type">;

export interface EventOptions extends RequestOptions {
  /** The cursor after which the stream starts, or `"0"` for the start of the log. The default is the current time. */
  after?: string;
  run?: string;
  correlation?: string;
}

function isActive(operation: api.Operation): boolean {
  return operation.state === "pending" || operation.state === "started";
}

/** Reports whether `operation` has no outcome yet. */
export function isRunning(operation: api.Operation): boolean {
  return isActive(operation) || operation.state === "awaiting_approval";
}

/** Reports whether `operation` has no outcome yet, or an unknown one. */
export function isUnsettled(operation: api.Operation): boolean {
  return isRunning(operation) || operation.state === "outcome_unknown";
}

/** A client of writ's HTTP API. A refused or failed call returns an operation: check its `state`. */
export class Client {
  readonly #transport: Transport;

  constructor(options: ClientOptions = {}) {
    this.#transport = new Transport(options);
  }

  /** Sends `intent`, and returns when it has an outcome or awaits approval. */
  async call(intent: api.Intent, options: RequestOptions = {}): Promise<api.Operation> {
    const operation = await this.#sendIntent(intent, CALL_WAIT, options);
    if (operation.dry_run || !isActive(operation)) return operation;
    return { ...(await this.waitWhileActive(operation.id, options)), replayed: operation.replayed };
  }

  /** Sends `intent`, and returns when it is recorded. */
  submit(intent: api.Intent, options: RequestOptions = {}): Promise<api.Operation> {
    return this.#sendIntent(intent, "0s", options);
  }

  /** Returns the state that `intent` would reach. Nothing is recorded or run. */
  dryRun(intent: api.Intent, options: RequestOptions = {}): Promise<api.Operation> {
    return this.submit({ ...intent, dry_run: true }, options);
  }

  /** Returns the current state of the operation `id`. A user token also gets its arguments. */
  getOperation(id: string, options: RequestOptions = {}): Promise<api.Inspection> {
    return this.#fetchOperation(id, undefined, options);
  }

  /** Returns the current state of the operation with the idempotency key `key`. */
  findOperation(key: string, options: RequestOptions = {}): Promise<api.Inspection> {
    return this.#transport.requestJson({ path: "/v1/operations", query: { key }, ...options });
  }

  /** Returns when the operation `id` has an outcome, which may be `outcome_unknown`, however long approval takes. */
  async wait(id: string, options: RequestOptions = {}): Promise<api.Operation> {
    for (;;) {
      const operation = await this.#fetchOperation(id, OUTCOME_WAIT, options);
      if (!isRunning(operation)) return operation;
    }
  }

  /** Like `wait`, but also returns when the operation awaits approval. */
  async waitWhileActive(id: string, options: RequestOptions = {}): Promise<api.Operation> {
    for (;;) {
      const operation = await this.#fetchOperation(id, CALL_WAIT, options);
      if (!isActive(operation)) return operation;
    }
  }

  /** Like `wait`, but also waits while the outcome is unknown. */
  async waitSettled(id: string, options: RequestOptions = {}): Promise<api.Operation> {
    for (;;) {
      const operation = await this.wait(id, options);
      if (!isUnsettled(operation)) return operation;
      await delay(POLL_INTERVAL_MS, options.signal);
    }
  }

  /** Cancels the operation `id`. An effect that has started continues. */
  cancel(id: string, options: RequestOptions = {}): Promise<api.Operation> {
    return this.#sendAction(id, "cancel", {}, options);
  }

  /** Releases the lease that the operation `id` acquired. */
  release(id: string, options: RequestOptions = {}): Promise<api.Operation> {
    return this.#sendAction(id, "release", {}, options);
  }

  /** Undoes the effect `id`, as its tool declares. `key` is the idempotency key of the compensation. */
  compensate(id: string, key: string, options: RequestOptions = {}): Promise<api.Operation> {
    return this.#sendAction(id, "compensate", { key }, options);
  }

  /** Lists the tools that the token can use. */
  async listTools(options: RequestOptions = {}): Promise<api.Tool[]> {
    return (await this.#transport.requestJson<api.ToolStatusList>({ path: "/v1/tools", ...options })).tools;
  }

  /** Exchanges the token for one with less authority. */
  delegate(delegation: Delegation, options: RequestOptions = {}): Promise<api.TokenResponse> {
    const buildForm = (token: string): URLSearchParams => {
      const request: api.TokenExchangeRequest = {
        ...delegation,
        grant_type: "urn:ietf:params:oauth:grant-type:token-exchange",
        subject_token_type: "urn:ietf:params:oauth:token-type:access_token",
        subject_token: token,
      };
      const form = new URLSearchParams();
      for (const [name, value] of Object.entries<string | number | string[] | undefined>({ ...request })) {
        // An empty list is sent as an empty value, which writ refuses. Omitting it would remove the limit.
        const values = Array.isArray(value) && value.length === 0 ? [""] : [value ?? []].flat();
        for (const item of values) form.append(name, String(item));
      }
      return form;
    };
    return this.#transport.requestJson({ path: "/oauth/token", buildForm, ...options });
  }

  /** Revokes `grant` and all grants delegated from it. */
  async revoke(grant: string, options: RequestOptions = {}): Promise<api.Revocation> {
    return this.#transport.requestJson({ path: `/v1/grants/${encodeId(grant)}/revoke`, body: {}, ...options });
  }

  /** Lists the calls that await approval, oldest first: all of them, or those of `run`. Requires a user token. */
  async listApprovals({ run, ...options }: { run?: string } & RequestOptions = {}): Promise<api.Inspection[]> {
    const operations: api.Inspection[] = [];
    let after: string | undefined;
    do {
      const page = await this.#transport.requestJson<api.Inbox>({ path: "/v1/approvals", query: { run, after }, ...options });
      operations.push(...page.operations);
      after = page.next;
    } while (after);
    return operations;
  }

  /** Approves the operation `id`. With `args`, returns the operation that replaces it. Requires a user token. */
  approve(id: string, request: api.ApproveRequest = {}, options: RequestOptions = {}): Promise<api.ApproveResponse> {
    return this.#sendAction(id, "approve", request, options);
  }

  /** Denies the operation `id`. The agent receives `message`. Requires a user token. */
  deny(id: string, request: api.DenyRequest = {}, options: RequestOptions = {}): Promise<api.Operation> {
    return this.#sendAction(id, "deny", request, options);
  }

  /** Settles the unknown outcome of the operation `id`. Requires a user token. */
  resolve(id: string, resolution: api.Resolution, options: RequestOptions = {}): Promise<api.Operation> {
    return this.#sendAction(id, "resolve", resolution, options);
  }

  /** Yields the state changes of the token's operations. After a disconnection it resumes at the last cursor. */
  async *followEvents({ after, run, correlation, signal }: EventOptions = {}): AsyncGenerator<api.OperationEvent, never> {
    for (;;) {
      const body = await this.#transport.openStream({ path: "/v1/events", query: { after, run, correlation }, signal });
      const messages: EventSourceMessage[] = [];
      const parser = createParser({
        onEvent: (message) => messages.push(message),
        // A message without data only advances the cursor.
        onId: (id) => messages.push({ id, data: "" }),
      });
      for await (const text of readUntilDisconnected(body)) {
        parser.feed(text);
        for (const { id, data } of messages.splice(0)) {
          after = id ?? after;
          if (data) yield parseJson(data) as api.OperationEvent;
        }
      }
      await delay(POLL_INTERVAL_MS, signal);
    }
  }

  /** Serves functions as the tools of an upstream, and returns once they can be called. Requires the workload's own token. */
  startWorker(options: WorkerOptions): Promise<Worker> {
    return Worker.start(this.#transport, options);
  }

  async #sendIntent(intent: api.Intent, wait: string, options: RequestOptions): Promise<api.Operation> {
    const error = findInexactNumber(intent);
    if (error) throw error;
    return this.#transport.requestJson({ path: "/v1/intents", query: { wait }, body: intent, ...options });
  }

  async #fetchOperation(id: string, wait: string | undefined, options: RequestOptions): Promise<api.Inspection> {
    return this.#transport.requestJson({ path: `/v1/operations/${encodeId(id)}`, query: { wait }, ...options });
  }

  async #sendAction<T>(id: string, action: string, body: object, options: RequestOptions): Promise<T> {
    const error = findInexactNumber(body);
    if (error) throw error;
    return this.#transport.requestJson({ path: `/v1/operations/${encodeId(id)}/${action}`, body, ...options });
  }
}

/** Encodes `id` as one path segment. */
function encodeId(id: string): string {
  if (/^\.{0,2}$/.test(id)) throw new TypeError(`id is ${JSON.stringify(id)}, expected the ID of an operation or a grant`);
  return encodeURIComponent(id);
}

/** Yields the text of `body` until it ends or fails. */
async function* readUntilDisconnected(body: ReadableStream<Uint8Array>): AsyncGenerator<string> {
  const decoder = new TextDecoder();
  try {
    for await (const chunk of body) yield decoder.decode(chunk, { stream: true });
  } catch {
    // The caller reconnects, and reports a failure that persists.
  }
}
