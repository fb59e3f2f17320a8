import type * as api from "./api.ts";
import { buildDefinition, formatError, runJob, type WorkerTool } from "./tool.ts";
import { type ApiRequest, RefusalError, type Transport } from "./transport.ts";

const POLL_TIMEOUT_MS = 4000;
/** How long a stopping worker tries to deliver results after its last function has returned. */
const FINAL_DELIVERY_TIMEOUT_MS = 30_000;
const MAX_TIMER_MS = 2 ** 31 - 1;

export interface WorkerOptions {
  /** The name of the upstream in writ's configuration. */
  upstream: string;
  tools: readonly WorkerTool[];
  /** Limits the calls that run at a time. By default, only the upstream's `concurrency` applies. */
  concurrency?: number;
}

/** Serves functions as the tools of an upstream, with the protocol in events/api/worker.go. It registers again after writ restarts. */
export class Worker implements AsyncDisposable {
  readonly #transport: Transport;
  readonly #registration: api.WorkerRegistration;
  readonly #toolsByName: Map<string, WorkerTool>;
  readonly #runningJobs = new Map<string, { controller: AbortController; result: Promise<api.WorkerResult> }>();
  readonly #deliveries = new Set<Promise<void>>();
  readonly #stopController = new AbortController();
  readonly #deliveryController = new AbortController();
  #session: api.WorkerSession = { session: "" };
  #cursor = 0;
  #stopped = Promise.resolve();
  #error: Error | undefined;

  private constructor(transport: Transport, { upstream, tools, concurrency }: WorkerOptions) {
    this.#transport = transport;
    this.#registration = { upstream, concurrency, tools: tools.map(buildDefinition) };
    this.#toolsByName = new Map(tools.map((tool) => [tool.name, tool]));
  }

  /** Use `Client.startWorker`. */
  static async start(transport: Transport, options: WorkerOptions): Promise<Worker> {
    const worker = new Worker(transport, options);
    await worker.#register({});
    worker.#stopped = worker.#serve();
    return worker;
  }

  /** The names of the tools that writ withheld from callers at the last registration. */
  get withheld(): string[] {
    return this.#session.withheld ?? [];
  }

  /** Resolves when the worker has stopped. Rejects if writ refused its token, or if a result was not delivered. */
  async wait(): Promise<void> {
    await this.#stopped;
    if (this.#error) throw this.#error;
  }

  /** Stops accepting calls, finishes those in flight, and unregisters. */
  stop(): Promise<void> {
    this.#stopController.abort();
    return this.wait();
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.stop();
  }

  async #register(options: Partial<ApiRequest>): Promise<void> {
    this.#session = await this.#transport.requestJson({ path: "/v1/worker/register", body: this.#registration, ...options });
    this.#cursor = 0;
    if (this.withheld.length > 0) this.#warn(`writ withholds the tools ${this.withheld.join(", ")}; run writ tools to see why`);
  }

  async #serve(): Promise<void> {
    const { signal } = this.#stopController;
    try {
      await this.#acceptJobs(signal);
    } catch (error) {
      if (!signal.aborted) this.#recordError("the worker stopped", error);
    }
    // An error in the remaining session requests ends the session, as a missed heartbeat does. Results are still accepted.
    await this.#poll(true, AbortSignal.timeout(POLL_TIMEOUT_MS)).catch(() => {});
    const heartbeats = this.#sendHeartbeats(this.#deliveryController.signal).catch(() => {});
    while (this.#runningJobs.size > 0) await Promise.all(this.#runningJobs.values().map((job) => job.result));
    const timer = setTimeout(() => this.#deliveryController.abort(), FINAL_DELIVERY_TIMEOUT_MS);
    while (this.#deliveries.size > 0) await Promise.all(this.#deliveries);
    clearTimeout(timer);
    this.#deliveryController.abort();
    await heartbeats;
    const body = { session: this.#session.session };
    await this.#transport
      .requestJson({ path: "/v1/worker/unregister", body, attemptTimeoutMs: POLL_TIMEOUT_MS, retryTimeoutMs: 0 })
      .catch(() => {});
  }

  async #acceptJobs(signal: AbortSignal): Promise<never> {
    for (;;) {
      try {
        await this.#poll(false, signal);
      } catch (error) {
        if (!(error instanceof RefusalError && error.reason === "not_found")) throw error;
        await this.#register({ signal, retryTimeoutMs: Infinity });
      }
    }
  }

  async #sendHeartbeats(signal: AbortSignal): Promise<never> {
    for (;;) await this.#poll(true, signal);
  }

  async #poll(draining: boolean, signal: AbortSignal): Promise<void> {
    const body: api.WorkerPoll = { session: this.#session.session, cursor: this.#cursor, draining };
    const batch = await this.#transport.requestJson<api.WorkerBatch>({
      path: "/v1/worker/poll",
      body,
      signal,
      attemptTimeoutMs: POLL_TIMEOUT_MS,
      retryTimeoutMs: Infinity,
    });
    this.#cursor = batch.cursor;
    for (const job of batch.jobs ?? []) this.#startJob(job);
    for (const jobId of batch.cancel ?? []) this.#runningJobs.get(jobId)?.controller.abort();
  }

  #startJob(job: api.WorkerJob): void {
    const controller = new AbortController();
    const timer = setTimeout(() => controller.abort(), Math.min(Math.max(Date.parse(job.deadline) - Date.now(), 0), MAX_TIMER_MS));
    const result = runJob(this.#toolsByName.get(job.tool), { ...job, signal: controller.signal }).finally(() => {
      clearTimeout(timer);
      this.#runningJobs.delete(job.id);
    });
    this.#runningJobs.set(job.id, { controller, result });
    const delivery: Promise<void> = result
      .then((outcome) => this.#deliverResult(outcome))
      .catch((error: unknown) => this.#recordError(`the result of operation ${job.operation} was not delivered`, error))
      .finally(() => this.#deliveries.delete(delivery));
    this.#deliveries.add(delivery);
  }

  async #deliverResult(result: api.WorkerResult): Promise<void> {
    const body: api.WorkerCompletion = { session: this.#session.session, results: [result] };
    try {
      await this.#transport.requestJson({
        path: "/v1/worker/complete",
        body,
        signal: this.#deliveryController.signal,
        retryTimeoutMs: Infinity,
      });
    } catch (error) {
      if (result.error || !(error instanceof RefusalError && error.reason === "invalid_request")) throw error;
      await this.#deliverResult({ id: result.id, error: `writ refused the function's result: ${formatError(error)}` });
    }
  }

  #recordError(summary: string, error: unknown): void {
    this.#error ??= Error.isError(error) ? error : new Error(formatError(error));
    this.#warn(`${summary}: ${formatError(error)}`);
  }

  #warn(message: string): void {
    process.emitWarning(`upstream ${this.#registration.upstream}: ${message}`, "WritWarning");
  }
}
