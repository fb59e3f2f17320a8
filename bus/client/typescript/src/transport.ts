import { setTimeout as sleep } from "node:timers/promises";

import type { Reason, Refusal } from "./api.ts";
import { parseJson, stringifyJson } from "./json.ts";

const DEFAULT_URL = "http://127.0.0.1:7420";
const DEFAULT_RETRY_TIMEOUT_MS = 60_000;
/** Exceeds the longest wait that a request asks of the server. */
const DEFAULT_ATTEMPT_TIMEOUT_MS = 40_000;
const MIN_BACKOFF_MS = 50;
const MAX_BACKOFF_MS = 1000;

/** Returns a valid bearer token. It is called before every request, so it should cache the token. */
export type TokenProvider = () => string | Promise<string>;

export interface ClientOptions {
  /** writ's address. The default is `WRIT_URL`, or else `http://127.0.0.1:7420`. */
  url?: string;
  /** The default is `WRIT_TOKEN`. */
  token?: string | TokenProvider;
  /** How long a request is resent after its first failure. The default is one minute. */
  retryTimeoutMs?: number;
  /** Replaces the global `fetch`, for example to use a proxy. */
  fetch?: typeof fetch;
}

export interface RequestOptions {
  /** Aborts the request, but does not cancel an operation. */
  signal?: AbortSignal;
}

export interface ApiRequest extends RequestOptions {
  path: string;
  query?: Record<string, string | undefined>;
  /** The JSON body of a POST. */
  body?: object;
  /** Builds the form of a POST that carries the token in its body. */
  buildForm?: (token: string) => URLSearchParams;
  attemptTimeoutMs?: number;
  retryTimeoutMs?: number;
}

/** writ refused a request. If an earlier attempt of a call was recorded, its operation may still exist. */
export class RefusalError extends Error {
  override readonly name = "RefusalError";
  readonly status: number;
  readonly reason: Reason;

  constructor(status: number, refusal: Refusal) {
    super(`${refusal.reason}: ${refusal.detail}`);
    this.status = status;
    this.reason = refusal.reason;
  }
}

/** A request got no usable response. It may have been recorded, so resend it with the same key. */
export class TransportError extends Error {
  override readonly name = "TransportError";
}

/** Sends authenticated requests, and resends them after network errors, overload and restarts. */
export class Transport {
  readonly #url: string;
  readonly #getToken: TokenProvider;
  readonly #retryTimeoutMs: number;
  readonly #fetch: typeof fetch;

  constructor({ url = process.env.WRIT_URL ?? DEFAULT_URL, token = process.env.WRIT_TOKEN, ...options }: ClientOptions) {
    if (!token) throw new TypeError("token is missing: pass a token or a token provider, or set WRIT_TOKEN");
    if (!/^https?:$/.test(URL.parse(url)?.protocol ?? ""))
      throw new TypeError(`url is ${JSON.stringify(url)}, expected an http or https URL`);
    this.#url = url.replace(/\/$/, "");
    this.#getToken = typeof token === "string" ? () => token : token;
    this.#retryTimeoutMs = options.retryTimeoutMs ?? DEFAULT_RETRY_TIMEOUT_MS;
    this.#fetch = options.fetch ?? fetch;
  }

  /** Returns the decoded JSON response to `request`. */
  requestJson<T>(request: ApiRequest): Promise<T> {
    return this.#send(request, async (response) => parseJson(await response.text()) as T);
  }

  /** Returns the body of the response to `request`. The attempt's timeout ends once the headers have arrived. */
  async openStream(request: ApiRequest): Promise<ReadableStream<Uint8Array>> {
    return this.#send(request, async (response) => response.body ?? ReadableStream.from<Uint8Array>([]));
  }

  /** Returns the provider's token. A request without a retry timeout, which is a worker's, outlasts an outage of the provider. */
  async #waitForToken(retryTimeoutMs: number, signal: AbortSignal | undefined): Promise<string> {
    for (;;) {
      try {
        return (await this.#getToken()).trim();
      } catch (error) {
        if (retryTimeoutMs !== Infinity) throw error;
        process.emitWarning(`the token provider failed, and will be called again: ${String(error)}`, "WritWarning");
        await delay(MAX_BACKOFF_MS, signal);
      }
    }
  }

  async #send<T>(request: ApiRequest, readResponse: (response: Response) => Promise<T>): Promise<T> {
    const { signal, attemptTimeoutMs = DEFAULT_ATTEMPT_TIMEOUT_MS, retryTimeoutMs = this.#retryTimeoutMs } = request;
    const url = new URL(this.#url + request.path);
    for (const [name, value] of Object.entries(request.query ?? {})) {
      if (value !== undefined) url.searchParams.set(name, value);
    }
    const json = request.body && stringifyJson(request.body);
    let deadline: number | undefined;
    for (let backoffMs = MIN_BACKOFF_MS; ; backoffMs = Math.min(2 * backoffMs, MAX_BACKOFF_MS)) {
      const token = await this.#waitForToken(retryTimeoutMs, signal);
      // The error of an invalid header would contain the token.
      if (!/^[!-~]+$/.test(token)) throw new TypeError("token is invalid: expected one or more printable ASCII characters");
      const form = request.buildForm?.(token);
      const timeout = new AbortController();
      const timer = setTimeout(() => timeout.abort(new Error(`no response within ${attemptTimeoutMs} ms`)), attemptTimeoutMs);
      let failure: Error;
      let retryAfterMs = 0;
      try {
        const response = await this.#fetch(url, {
          method: json || form ? "POST" : "GET",
          headers: form ? {} : { authorization: `Bearer ${token}`, ...(json && { "content-type": "application/json" }) },
          body: form ?? json,
          redirect: "manual",
          signal: signal ? AbortSignal.any([signal, timeout.signal]) : timeout.signal,
        });
        if (response.ok) return await readResponse(response);
        const refusal = await readRefusal(response);
        failure = refusal
          ? new RefusalError(response.status, refusal)
          : new TransportError(`${url.origin}${url.pathname} responded with status ${response.status}, expected 200 or a refusal`);
        retryAfterMs = refusal?.retry_after_ms ?? 0;
        if (response.status < 500 && response.status !== 429 && retryAfterMs === 0) deadline = 0;
      } catch (cause) {
        signal?.throwIfAborted();
        failure = new TransportError(`request to ${url.origin}${url.pathname} failed: ${String(cause)}`, { cause });
      } finally {
        clearTimeout(timer);
      }
      deadline ??= performance.now() + retryTimeoutMs;
      if (performance.now() >= deadline) throw failure;
      await delay(Math.max(retryAfterMs, backoffMs * (0.5 + Math.random() / 2)), signal);
    }
  }
}

/** Resolves after `durationMs`, or rejects with the reason of `signal`. */
export async function delay(durationMs: number, signal?: AbortSignal): Promise<void> {
  await sleep(durationMs, undefined, { signal }).catch(() => signal?.throwIfAborted());
}

/** Returns the refusal in the body of `response`, or undefined for another body, such as a proxy's error page. */
async function readRefusal(response: Response): Promise<Refusal | undefined> {
  const body = (await response.json().catch(() => undefined)) as (Partial<Refusal> & { error_description?: string }) | undefined;
  return body?.reason ? { ...body, reason: body.reason, detail: body.detail ?? body.error_description ?? "" } : undefined;
}
