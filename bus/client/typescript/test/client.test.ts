import assert from "node:assert/strict";
import { once } from "node:events";
import { after, before, describe, it } from "node:test";

import { z } from "zod";

import { Client, defineTool, getResultText, getStructuredResult, OutcomeUnknownError, type WorkerTool } from "../src/index.ts";
import { startWrit, type TestServer } from "../src/testing.ts";
import { waitUntil } from "./helpers.ts";

const CONFIG = `
upstreams:
  app: {worker: {workload: billing}, timeout: 5m}
  drained: {worker: {workload: billing}, timeout: 5m}
  expired: {worker: {workload: billing}}
  interrupted: {worker: {workload: billing}}
  revoked: {worker: {workload: temporary}}
rules:
  - {tools: ["*"], then: allow}
  - {tools: [transfer], then: approve}
`;

function buildTool(name: string, execute: WorkerTool["execute"]): WorkerTool {
  return { name, inputSchema: { type: "object" }, execute };
}

describe("client and worker", { concurrency: true }, () => {
  const resources = new AsyncDisposableStack();
  const echoedArgs: unknown[] = [];
  const countEchoes = (id: string) => echoedArgs.filter((args) => (args as { id?: string }).id === id).length;
  const blockedRead = Promise.withResolvers<AbortSignal>();
  const cyclicValue: unknown[] = [];
  cyclicValue.push(cyclicValue);
  const failures = [
    { name: "throws", execute: () => Promise.reject(new Error("no funds")), state: "failed", reason: undefined },
    {
      name: "reports_unknown",
      execute: () => Promise.reject(new OutcomeUnknownError("connection reset")),
      state: "outcome_unknown",
      reason: undefined,
    },
    { name: "returns_a_cycle", execute: () => cyclicValue, state: "outcome_unknown", reason: undefined },
    { name: "returns_lone_surrogate", execute: () => ({ text: "\ud800" }), state: "committed", reason: undefined },
    { name: "returns_nothing", execute: () => {}, state: "committed", reason: undefined },
    { name: "returns_5_mib", execute: () => "x".repeat(5 << 20), state: "committed", reason: "result_withheld" },
  ];
  let writ: TestServer;
  let token: string;
  let client: Client;
  let alice: Client;
  let workerClient: Client;

  before(async () => {
    writ = resources.use(await startWrit(CONFIG));
    token = await writ.runCommand("token", "--subject", "alice", "--actor", "support");
    client = new Client({ url: writ.url, token });
    alice = await writ.connectUser("alice");
    workerClient = await writ.connectWorkload("billing");
    const tools = [
      buildTool("echo", (args) => (echoedArgs.push(args), args)),
      buildTool("transfer", (args) => args),
      defineTool({
        name: "greet",
        inputSchema: z.object({ greeting: z.string().default("hello") }),
        execute: ({ greeting }, job) => `${greeting} ${job.caller.subject}`,
      }),
      { ...buildTool("block", (_args, { signal }) => (blockedRead.resolve(signal), once(signal, "abort"))), readOnly: true },
      ...failures.map(({ name, execute }) => buildTool(name, execute)),
    ];
    resources.use(await workerClient.startWorker({ upstream: "app", tools }));
  });
  after(() => resources.disposeAsync());

  it("keeps every digit of a large integer, from the caller to the function and back", async () => {
    const args = { large: 2n ** 64n + 1n, negative: -(2n ** 53n) - 1n, safe: 2 ** 53 - 1, decimal: 0.1 };
    assert.deepEqual(getStructuredResult(await client.call({ tool: "echo", args, key: "large" })), args);
  });

  it("refuses a number that may have been rounded", async () => {
    for (const amount of [2 ** 53, -1e30, NaN, Infinity]) {
      await assert.rejects(client.call({ tool: "echo", args: { nested: [{ amount }] }, key: "rounded" }), {
        name: "RangeError",
        message: /"amount"/,
      });
    }
  });

  it("resends a call under the same key after a lost response and a proxy's error", async () => {
    let attemptCount = 0;
    let tokenCount = 0;
    const unreliableFetch: typeof fetch = async (url, init) => {
      const response = await fetch(url, init);
      if (++attemptCount === 1) throw new TypeError("fetch failed");
      return attemptCount === 2 ? new Response("<h1>Bad Gateway</h1>", { status: 502 }) : response;
    };
    const unreliableClient = new Client({ url: writ.url, token: async () => (tokenCount++, token), fetch: unreliableFetch });
    const operation = await unreliableClient.call({ tool: "echo", args: { id: "resent" }, key: "resent" });
    assert.deepEqual([operation.state, operation.replayed, countEchoes("resent"), tokenCount], ["committed", true, 1, attemptCount]);
    assert.equal((await client.findOperation("resent")).id, operation.id);
  });

  it("reports refusals, exhausted retries and invalid options", async () => {
    await assert.rejects(new Client({ url: writ.url, token: "invalid" }).listTools(), { name: "RefusalError", status: 401 });
    await assert.rejects(client.getOperation("../tools"), { name: "RefusalError", reason: "not_found" });
    await assert.rejects(client.cancel(".."), TypeError);
    await assert.rejects(new Client({ url: writ.url, token: "two\nlines" }).listTools(), /token is invalid/);
    const failingFetch = () => Promise.reject(new TypeError("fetch failed"));
    await assert.rejects(new Client({ url: writ.url, token, fetch: failingFetch, retryTimeoutMs: 1 }).listTools(), {
      name: "TransportError",
    });
    await assert.rejects(new Client({ url: writ.url, token, fetch: failingFetch }).listTools({ signal: AbortSignal.timeout(1) }), {
      name: "TimeoutError",
    });
    assert.throws(() => new Client({ url: "localhost:7420", token }), /expected an http or https URL/);
  });

  it("runs nothing in a dry run", async () => {
    const operation = await client.dryRun({ tool: "echo", args: { id: "dry" }, key: "dry" });
    assert.deepEqual([operation.state, operation.id, countEchoes("dry")], ["started", "", 0]);
  });

  it("lists, approves, denies and cancels calls that await approval", async () => {
    const ids: string[] = [];
    for (const key of ["approved", "denied", "cancelled"])
      ids.push((await client.call({ tool: "transfer", args: { key }, key, run: "review", turn: "1" })).id);
    const [approvedId = "", deniedId = "", cancelledId = ""] = ids;
    assert.deepEqual(
      (await alice.listApprovals({ run: "review" })).map(({ id }) => id),
      ids,
    );
    const outcomes = Promise.all(ids.map((id) => client.wait(id)));
    await assert.rejects(client.approve(approvedId), { reason: "not_permitted" });
    await alice.approve(approvedId);
    await alice.deny(deniedId, { message: "too much" });
    await client.cancel(cancelledId);
    assert.deepEqual(
      (await outcomes).map(({ state, reason, message }) => [reason || state, message]),
      [
        ["committed", undefined],
        ["approval_denied", "too much"],
        ["cancelled", undefined],
      ],
    );
  });

  it("delegates with limits and a key, and revokes", async () => {
    const delegation = { actor: "helper", tools: "greet", max_calls: 1, key: "helper" };
    const { access_token, grant } = await client.delegate(delegation);
    assert.equal((await client.delegate(delegation)).grant, grant);
    const helper = new Client({ url: writ.url, token: access_token });
    assert.equal(getResultText(await helper.call({ tool: "greet", args: {}, key: "greet/1" })), "hello alice");
    assert.equal((await helper.call({ tool: "greet", args: { greeting: "hi" }, key: "greet/2" })).reason, "budget_exhausted");
    await assert.rejects(client.delegate({ actor: "helper", object: [] }), { name: "RefusalError", status: 400 });
    assert.equal((await client.revoke(grant)).grant, grant);
  });

  it("follows events across disconnections, without a gap or a duplicate", async () => {
    let connectionCount = 0;
    // Each connection delivers one message, and then fails.
    const disconnectingFetch: typeof fetch = async (url, init) => {
      const response = await fetch(url, init);
      async function* readFirstMessage() {
        let text = "";
        for await (const chunk of response.body ?? []) {
          text += Buffer.from(chunk).toString();
          const messages = text.split(/(?<=\n\n)/).filter((message) => message.endsWith("\n\n"));
          const index = messages.findIndex((message) => connectionCount === 0 || message.includes("data:"));
          if (index < 0) continue;
          yield Buffer.from(messages.slice(0, index + 1).join(""));
          connectionCount++;
          throw new TypeError("terminated");
        }
      }
      return new Response(ReadableStream.from(readFirstMessage()));
    };
    const events = new Client({ url: writ.url, token, fetch: disconnectingFetch }).followEvents({ correlation: "followed" });
    const committedKeys: unknown[] = [];
    const follower = (async () => {
      for await (const { state, key } of events) if (state === "committed" && committedKeys.push(key) === 2) return;
    })();
    await waitUntil(() => connectionCount > 0);
    for (const key of ["first", "second"]) await client.call({ tool: "echo", args: { key }, key, correlation: "followed" });
    await follower;
    assert.deepEqual(committedKeys, ["first", "second"]);
  });

  for (const { name, state, reason } of failures) {
    it(`records a function that ${name.replaceAll("_", " ")} as ${state}`, async () => {
      const operation = await client.call({ tool: name, args: {}, key: name });
      assert.equal(operation.state, state);
      if (reason) assert.equal(operation.reason, reason);
    });
  }

  it("aborts the signal of a cancelled read", async () => {
    const { id } = await client.submit({ tool: "block", args: {} });
    const signal = await blockedRead.promise;
    await client.cancel(id);
    await waitUntil(() => signal.aborted);
  });

  it("finishes the calls in flight when the worker stops", async () => {
    const started = Promise.withResolvers<void>();
    const gate = Promise.withResolvers<string>();
    const worker = await workerClient.startWorker({
      upstream: "drained",
      tools: [buildTool("drain", () => (started.resolve(), gate.promise))],
    });
    const call = client.call({ tool: "drain", args: {}, key: "drain" });
    await started.promise;
    const stopped = worker.stop();
    setImmediate(() => gate.resolve("finished"));
    await stopped;
    assert.equal(getResultText(await call), "finished");
  });

  it("registers again after its session has ended", async () => {
    const sessions: string[] = [];
    const recordingFetch: typeof fetch = (url, init) => {
      const { session } = JSON.parse(init?.body as string) as { session?: string };
      if (session && !sessions.includes(session)) sessions.push(session);
      return fetch(url, init);
    };
    const workerToken = await writ.runCommand("token", "--workload", "billing", "--actor", "billing");
    await using _worker = await new Client({ url: writ.url, token: workerToken, fetch: recordingFetch }).startWorker({
      upstream: "expired",
      tools: [buildTool("ping", () => "pong")],
    });
    await fetch(`${writ.url}/v1/worker/unregister`, {
      method: "POST",
      headers: { authorization: `Bearer ${workerToken}` },
      body: JSON.stringify({ session: await waitUntil(() => sessions[0]) }),
    });
    await waitUntil(() => sessions.length > 1);
    assert.equal(getResultText(await client.call({ tool: "ping", args: {}, key: "ping" })), "pong");
  });

  it("outlasts a failure of its token provider", async () => {
    const workerToken = await writ.runCommand("token", "--workload", "billing", "--actor", "billing");
    let remainingFailureCount = 0;
    const getToken = () => (remainingFailureCount-- > 0 ? Promise.reject(new Error("the issuer is unavailable")) : workerToken);
    await using _worker = await new Client({ url: writ.url, token: getToken }).startWorker({
      upstream: "interrupted",
      tools: [buildTool("interrupt", () => ((remainingFailureCount = 2), "finished"))],
    });
    for (const key of ["interrupt/1", "interrupt/2"]) {
      const { id } = await client.call({ tool: "interrupt", args: {}, key });
      assert.equal(getResultText(await client.waitSettled(id)), "finished");
    }
  });

  it("stops with an error when its token is revoked", async () => {
    const temporaryClient = await writ.connectWorkload("temporary");
    const worker = await temporaryClient.startWorker({ upstream: "revoked", tools: [buildTool("unreachable", () => "")] });
    await temporaryClient.revoke("self");
    await client.submit({ tool: "unreachable", args: {}, key: "unreachable" });
    await assert.rejects(worker.wait(), { name: "RefusalError", reason: "grant_invalid" });
  });
});

it("startWrit reports the server's error", async () => {
  await assert.rejects(startWrit("upstream: {}"), /serve exited.*upstream/s);
});
