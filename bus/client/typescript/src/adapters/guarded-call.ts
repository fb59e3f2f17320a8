import { hash } from "node:crypto";

import type { Intent, Operation } from "../api.ts";
import { type Client, isUnsettled } from "../client.ts";
import { findInexactNumber, isJsonObject } from "../json.ts";
import { RefusalError } from "../transport.ts";
import { parseSeenIds } from "./outcome.ts";

/** The limit of `Intent.seen`. */
const MAX_SEEN_COUNT = 10_000;
/** A call ID that ends in a counter, such as `call_0`, which a model repeats when it is asked again. */
const COUNTER_ID_PATTERN = /(^[a-z]*|[^a-z\d])\d{1,6}$/i;

/** One response of a model, as the conversation records it. */
export interface Turn {
  /** The name of the run. */
  run: string;
  /** A JSON value that is unique to the response and is the same after a resume, such as its first call. */
  responseId: unknown;
  /** A random value, which is required if `responseId` covers only a part of the response. It changes with each resume. */
  nonce?: string;
  /** The outputs of guarded tools that precede the response. */
  earlierOutputs: readonly string[];
}

/** One tool call of a model. */
export interface ToolCall {
  id: string;
  name: string;
  args: unknown;
}

export interface CallOptions {
  signal?: AbortSignal;
  /** Receives the operation for which a run pauses: one that awaits approval, or whose outcome is unknown. */
  onPause?: (operation: Operation) => void;
}

/** Returns the operation that keeps `answer` from being final: itself, or an unseen effect that blocked it. */
export function findUnsettled(answer: Operation): Operation | undefined {
  return [answer, ...(answer.unseen ?? [])].find(isUnsettled);
}

/** One tool call of a model. Its intent depends only on the conversation, so any process can continue the call. */
export class GuardedCall {
  readonly #client: Client;
  readonly #intent: Intent;
  readonly #options: CallOptions;
  /** The final answer. A refused call does not consume its key, so sending it again would record a second refusal. */
  #answer: Operation | undefined;

  constructor(client: Client, turn: Turn, call: { id: string; tool: string; args: unknown }, options: CallOptions) {
    if (!turn.run) throw new TypeError(`run is ${JSON.stringify(turn.run)}, expected the name of the conversation`);
    const seenIds = turn.earlierOutputs.flatMap(parseSeenIds);
    // The last seen ID distinguishes the responses of a model that numbers the calls of each response from zero.
    const turnId = hashValues(turn.run, turn.responseId, seenIds.at(-1));
    const seen = [...new Set(seenIds)].slice(-MAX_SEEN_COUNT);
    this.#client = client;
    // With such IDs a rerun can repeat `responseId`, and have an effect under another ID. The nonce makes that rerun another turn.
    // The key omits the nonce, so a resumed call still finds its operation.
    const turnSuffix = turn.nonce && COUNTER_ID_PATTERN.test(call.id) ? `/${turn.nonce}` : "";
    const key = `${turnId}/${hashValues(call.id)}`;
    this.#intent = { tool: call.tool, args: call.args, run: turn.run, turn: turnId + turnSuffix, seen, key };
    this.#options = options;
    const error = isJsonObject(call.args) ? findInexactNumber(call.args) : new TypeError("the arguments are not a JSON object");
    if (error) this.#answer = { id: "", tool: call.tool, state: "not_started", reason: "invalid_arguments", detail: error.message };
  }

  /** Returns the answer that the call would get now. Nothing is recorded or run. */
  async predict(): Promise<Operation> {
    return this.#answer ?? this.#followEdits(await this.#client.dryRun(this.#intent, { signal: this.#options.signal }));
  }

  /** Sends the call, and returns its answer once that is final or depends on a person. */
  async advance(): Promise<Operation> {
    const { signal, onPause } = this.#options;
    while (!this.#answer) {
      const answer = await this.#followEdits(await this.#client.call(this.#intent, { signal }));
      const unsettled = findUnsettled(answer);
      if (!unsettled) {
        this.#answer = answer;
      } else if (unsettled.state === "awaiting_approval" || unsettled.state === "outcome_unknown") {
        onPause?.(unsettled);
        return answer;
      } else {
        await this.#client.waitWhileActive(unsettled.id, { signal });
      }
    }
    return this.#answer;
  }

  /** Like `advance`, but also waits for a person. It is for a framework hook that cannot pause. */
  async complete(): Promise<Operation> {
    for (;;) {
      const answer = await this.advance();
      const unsettled = findUnsettled(answer);
      if (!unsettled) return answer;
      await this.#client.waitSettled(unsettled.id, { signal: this.#options.signal });
    }
  }

  /**
   * Cancels the operations for which the call waits. Returns undefined if nothing ran. Otherwise the rejection came too late, and
   * it returns the answer that the model must get instead.
   */
  async reject(): Promise<Operation | undefined> {
    const answer = await this.predict();
    const operations = await Promise.all(
      (answer.unseen ?? (answer.id ? [answer] : [])).map((operation) => this.cancelOperation(operation.id)),
    );
    const effects = operations.filter((operation) => operation.state !== "not_started");
    if (effects.length === 0) return undefined;
    return answer.unseen ? { ...answer, unseen: effects } : effects[0];
  }

  /** Reports whether the operation `id` may have blocked the call, and has ended without an effect, so that the call could now run. */
  async wasBlockedBy(id: string): Promise<boolean> {
    const blocker = await this.#client.getOperation(id, { signal: this.#options.signal });
    return blocker.state === "not_started" && blocker.tool === this.#intent.tool && !(await this.predict()).id;
  }

  /** Cancels the operation `id` or its replacement, and returns its outcome. */
  async cancelOperation(id: string): Promise<Operation> {
    const options = { signal: this.#options.signal };
    await this.#client.cancel(id, options).catch((error: unknown) => {
      // invalid_state means that the operation has already started or ended.
      if (!(error instanceof RefusalError && error.reason === "invalid_state")) throw error;
    });
    const outcome = await this.#client.wait(id, options);
    const successor = await this.#followEdits(outcome);
    return successor === outcome ? outcome : this.cancelOperation(successor.id);
  }

  /** Returns the operation that replaces `operation` after all edits by approvers. */
  async #followEdits(operation: Operation): Promise<Operation> {
    while (operation.reason === "approval_edited" && operation.successor) {
      operation = await this.#client.getOperation(operation.successor, { signal: this.#options.signal });
    }
    return operation;
  }
}

/** Returns a hash that does not depend on the order of object members, which a database may change. */
function hashValues(...values: unknown[]): string {
  const json = JSON.stringify(values, (_key, value: unknown) =>
    isJsonObject(value) ? Object.fromEntries(Object.entries(value as object).toSorted(([a], [b]) => (a < b ? -1 : 1))) : value,
  );
  return hash("sha256", json).slice(0, 32);
}
