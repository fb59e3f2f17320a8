// Runs the same scenarios with each real framework, a scripted model and the built binary. Effects are counted at the tool.
import assert from "node:assert/strict";
import { fork } from "node:child_process";
import { once } from "node:events";
import { after, before, describe, it } from "node:test";

import { Client, defineTool, getCurrentJob, RefusalError } from "../src/index.ts";
import { startWrit, type TestServer } from "../src/testing.ts";
import type { ProcessMessage, ProcessOptions } from "./agent-process.ts";
import { createAgent, FRAMEWORKS, type OrderArgs, orderSchema, type RunReport, type TestAgent } from "./agents/scenario.ts";
import { waitUntil } from "./helpers.ts";
import type { ScriptedCall } from "./models/script.ts";

const CONFIG = `
upstreams:
  app: {worker: {workload: billing}, timeout: 5m}
  local: {worker: {workload: billing}, timeout: 5m, prefix: local_}
  restarted: {worker: {workload: billing}, prefix: restarted_}
  crm: {worker: {workload: billing}}
rules:
  - {tools: [refund, purchase, local_refund, add_note], when: args.amount <= 50, then: allow}
  - {tools: [refund, restarted_refund], when: args.amount > 50, then: approve, approvers: {role: finance}}
`;
const SMALL_AMOUNT = 20;
const LARGE_AMOUNT = 200;

function buildCall(name: string, order: string, amount: number, reason = "damaged"): ScriptedCall {
  return { name, args: { order, amount, reason } };
}

function getPausedState(report: RunReport): string {
  assert.ok(report.pausedState, `the run did not pause, and its model got ${JSON.stringify(report.outputs)}`);
  return report.pausedState;
}

function assertFinished(report: RunReport, ...expectedOutputs: RegExp[]) {
  assert.equal(report.pausedState, undefined, "the run is paused");
  assert.equal(report.outputs.length, expectedOutputs.length, JSON.stringify(report.outputs));
  for (const [index, expected] of expectedOutputs.entries()) assert.match(report.outputs[index] ?? "", expected);
}

for (const framework of FRAMEWORKS) {
  describe(framework, { concurrency: true }, () => {
    const resources = new AsyncDisposableStack();
    /** The calls that reached a function. Each test uses one name for its order and its run. */
    const executions: (OrderArgs & { operation: string })[] = [];
    const gatesByOrder = new Map<string, Promise<void>>();
    const listAmounts = (order: string) => executions.filter((execution) => execution.order === order).map(({ amount }) => amount);
    let writ: TestServer;
    let token: string;
    let client: Client;
    let manager: Client;
    let agent: TestAgent;

    async function callFunction(name: string, args: OrderArgs) {
      executions.push({ ...args, operation: getCurrentJob().operation });
      await gatesByOrder.get(args.order);
      if (args.reason === "throw") throw new Error("the card has expired");
      return { receipt: `${name}-${args.order}-${args.amount}` };
    }

    const waitForApproval = (run: string) => waitUntil(async () => (await manager.listApprovals({ run }))[0]);

    function spawnAgent(options: Pick<ProcessOptions, "scenarios" | "token" | "workerToken">) {
      const argument = JSON.stringify({ framework, url: writ.url, dataDirectory: writ.dataDirectory, ...options });
      const env = { PATH: process.env.PATH, WRIT_BIN: process.env.WRIT_BIN };
      const child = fork(new URL("agent-process.ts", import.meta.url), [argument], { env, execArgv: [] });
      const exited = once(child, "exit");
      const messages: ProcessMessage[] = [];
      child.on("message", (message) => messages.push(message as ProcessMessage));
      resources.defer(() => void child.kill("SIGKILL"));
      return {
        messages,
        async kill() {
          child.kill("SIGKILL");
          assert.deepEqual(await exited, [null, "SIGKILL"]);
        },
      };
    }

    before(async () => {
      await import(`./agents/${framework}.ts`); // Loading blocks the event loop, which would delay a worker's heartbeats.
      writ = resources.use(await startWrit(CONFIG));
      token = await writ.runCommand("token", "--subject", "alice", "--actor", "support");
      client = new Client({ url: writ.url, token });
      manager = await writ.connectUser("bob", "--role", "finance");
      const workerClient = await writ.connectWorkload("billing");
      const addNote = defineTool({ name: "add_note", inputSchema: orderSchema, execute: (args) => callFunction("add_note", args) });
      resources.use(await workerClient.startWorker({ upstream: "crm", tools: [addNote] }));
      agent = resources.use(await createAgent(framework, callFunction, { client, workerClient, upstream: "app", include: ["add_note"] }));
    });
    after(() => resources.disposeAsync());

    describe("after SIGKILL, a rerun with new call IDs makes no second refund", () => {
      const cases = ["waiting", "running", "committed"].flatMap((phase) =>
        ["damaged", "arrived broken"].map((rerunReason) => ({
          phase,
          rerunReason,
          run: `${phase}/${rerunReason}`,
          amount: phase === "waiting" ? LARGE_AMOUNT : SMALL_AMOUNT,
          gate: Promise.withResolvers<void>(),
        })),
      );
      before(async () => {
        for (const { phase, run, gate } of cases) if (phase === "running") gatesByOrder.set(run, gate.promise);
        const child = spawnAgent({
          token,
          scenarios: cases.map(({ run, amount }) => ({ run, script: [[buildCall("refund", run, amount)]] })),
        });
        for (const { phase, run } of cases) {
          if (phase === "waiting") await waitForApproval(run);
          else if (phase === "running") await waitUntil(() => listAmounts(run).length > 0);
          else await waitUntil(() => child.messages.some((message) => "run" in message && message.run === run));
        }
        await child.kill();
      });
      after(() => cases.forEach(({ gate }) => gate.resolve()));

      for (const { phase, rerunReason, run, amount, gate } of cases) {
        const isReworded = rerunReason !== "damaged";
        it(`${phase}, with ${isReworded ? "reworded" : "the same"} arguments`, async () => {
          // The gate opens once writ has answered the rerun's call, so the rerun always meets a running refund.
          const fetchAndOpenGate: typeof fetch = (url, init) =>
            fetch(url, init).finally(() => typeof init?.body === "string" && !init.body.includes("dry_run") && gate.resolve());
          const rerunAgent = await createAgent(framework, callFunction, {
            client: new Client({ url: writ.url, token, fetch: fetchAndOpenGate }),
          });
          const scenario = { run, script: [[buildCall("refund", run, amount, rerunReason)]] };
          let report = await rerunAgent.run(scenario);
          if (phase === "waiting") {
            const state = getPausedState(report);
            const approvals = await manager.listApprovals({ run });
            assert.equal(approvals.length, 1);
            await manager.approve(approvals[0]?.id ?? "");
            report = await rerunAgent.run({ ...scenario, resume: { state } });
          }
          assertFinished(report, new RegExp(`${isReworded ? "unseen_effect" : "committed"}.*refund-${run}-${amount}`));
          assert.deepEqual(listAmounts(run), [amount]);
        });
      }
    });

    for (const isStreamed of [false, true]) {
      const mode = isStreamed ? "streamed" : "buffered";
      it(`runs deliberate identical purchases, in one turn and in a later turn (${mode})`, async () => {
        const run = `purchases/${mode}`;
        const purchase = buildCall("purchase", run, SMALL_AMOUNT);
        const plainResult = /^\{"receipt":"purchase-/;
        assertFinished(
          await agent.run({ run, isStreamed, script: [[purchase, purchase], [purchase]] }),
          plainResult,
          plainResult,
          plainResult,
        );
        assert.equal(listAmounts(run).length, 3);
      });

      it(`pauses two identical calls of one turn, and resumes both (${mode})`, async () => {
        const run = `siblings/${mode}`;
        const refund = buildCall("refund", run, LARGE_AMOUNT);
        const scenario = {
          run,
          isStreamed,
          script: [[buildCall("purchase", run, 1)], [buildCall("refund", run, 2), refund, refund], [buildCall("refund", run, 2)]],
        };
        const state = getPausedState(await agent.run(scenario));
        const approvals = await manager.listApprovals({ run });
        assert.equal(approvals.length, 2);
        for (const { id } of approvals) await manager.approve(id);
        assertFinished(await agent.run({ ...scenario, resume: { state } }), /-1\b/, /-2\b/, /-200/, /-200/, /^\{"receipt"/);
        assert.deepEqual(listAmounts(run), [1, 2, LARGE_AMOUNT, LARGE_AMOUNT, 2]);
      });

      it(`runs nothing that a guardrail blocks (${mode})`, async () => {
        const run = `guardrail/${mode}`;
        const script = [[buildCall("refund", run, SMALL_AMOUNT), buildCall("refund", run, LARGE_AMOUNT)]];
        assertFinished(
          await agent.run({ run, isStreamed, script, hasGuardrail: true }),
          /blocked by the guardrail/,
          /blocked by the guardrail/,
        );
        assert.deepEqual(await manager.listApprovals({ run }), []);
        assert.deepEqual(listAmounts(run), []);
      });
    }

    it("lets the model refund again after it has seen the earlier refund", async () => {
      const run = "informed";
      await agent.run({ run, script: [[buildCall("refund", run, 1)]] });
      const refund = buildCall("refund", run, 2);
      assertFinished(await agent.run({ run, script: [[refund], [refund]] }), /unseen_effect.*refund-informed-1/, /refund-informed-2/);
      assert.deepEqual(listAmounts(run), [1, 2]);
    });

    it("resumes with the result after its process and its token have died", async () => {
      const scenario = { run: "resume", script: [[buildCall("refund", "resume", LARGE_AMOUNT)]] };
      const child = spawnAgent({ scenarios: [scenario] });
      const { report, lastToken } = await waitUntil(() => child.messages.find((message) => "report" in message));
      await child.kill();
      const expiredClient = new Client({ url: writ.url, token: lastToken });
      await waitUntil(() =>
        expiredClient.listTools().then(
          () => false,
          (error) => error instanceof RefusalError && error.status === 401,
        ),
      );
      assert.deepEqual(listAmounts("resume"), []);
      await manager.approve((await waitForApproval("resume")).id);
      assertFinished(await agent.run({ ...scenario, resume: { state: getPausedState(report) } }), /committed.*refund-resume-200/);
      assert.deepEqual(listAmounts("resume"), [LARGE_AMOUNT]);
    });

    const decisions = [
      {
        run: "denial",
        title: "passes a denial's message to the model",
        decide: (id: string) => manager.deny(id, { message: "offer a voucher" }),
        expected: /approval_denied.*offer a voucher/,
        amounts: [],
      },
      {
        run: "edit",
        title: "passes an edit and its result to the model",
        decide: (id: string) => manager.approve(id, { args: { order: "edit", amount: 75, reason: "partial" } }),
        expected: /partial.*refund-edit-75/,
        amounts: [75],
      },
      {
        run: "rejection",
        title: "cancels a call that the framework rejects",
        isRejected: true,
        expected: /rejected by the user/,
        amounts: [],
      },
      {
        run: "late",
        title: "tells the model that a rejected call had already run",
        isRejected: true,
        decide: async (id: string) => client.wait((await manager.approve(id)).id),
        expected: /committed.*refund-late-200/,
        amounts: [LARGE_AMOUNT],
      },
    ];
    for (const { run, title, decide, isRejected, expected, amounts } of decisions) {
      it(title, async () => {
        // The second refund is blocked unless the first one's outcome counts as seen.
        const scenario = { run, script: [[buildCall("refund", run, LARGE_AMOUNT)], [buildCall("refund", run, 1)]] };
        const state = getPausedState(await agent.run(scenario));
        await decide?.((await waitForApproval(run)).id);
        assertFinished(await agent.run({ ...scenario, resume: { state, isRejected } }), expected, /^\{"receipt"/);
        assert.deepEqual(await manager.listApprovals({ run }), []);
        assert.deepEqual(listAmounts(run), [...amounts, 1]);
      });
    }

    it("pauses on the unknown outcome that a worker killed in mid-call leaves", async () => {
      const run = "unknown";
      const scenario = { run, script: [[buildCall("refund", run, SMALL_AMOUNT)]] };
      const child = spawnAgent({
        token,
        workerToken: await writ.runCommand("token", "--workload", "billing", "--actor", "billing"),
        scenarios: [scenario],
      });
      await waitUntil(() => child.messages.some((message) => "calledOrder" in message));
      await child.kill();
      const alice = await writ.connectUser("alice");
      const workerClient = await writ.connectWorkload("billing");
      const { id } = await client.dryRun({ tool: "local_refund", args: scenario.script[0]?.[0]?.args, run, turn: "probe" });
      assert.equal((await client.wait(id)).state, "outcome_unknown");

      await using restartedAgent = await createAgent(framework, callFunction, {
        client,
        workerClient,
        upstream: "local",
        prefix: "local_",
      });
      const state = getPausedState(await restartedAgent.run(scenario));
      getPausedState(await restartedAgent.run({ run, script: [[buildCall("refund", run, SMALL_AMOUNT, "reworded")]] }));
      assertFinished(await restartedAgent.run({ ...scenario, resume: { state, isRejected: true } }), /outcome_unknown/);
      await alice.resolve(id, { as: "committed" });
      assertFinished(await restartedAgent.run({ ...scenario, resume: { state } }), /committed/);
      assert.deepEqual(listAmounts(run), []);
    });

    it("runs a call that was approved while the agent's own worker was stopped", async () => {
      const options = { client, workerClient: await writ.connectWorkload("billing"), upstream: "restarted", prefix: "restarted_" };
      const scenario = { run: "restarted", script: [[buildCall("refund", "restarted", LARGE_AMOUNT)]] };
      const firstAgent = await createAgent(framework, callFunction, options);
      const state = getPausedState(await firstAgent.run(scenario));
      await firstAgent[Symbol.asyncDispose]();
      await manager.approve((await waitForApproval("restarted")).id);
      await using secondAgent = await createAgent(framework, callFunction, options);
      assertFinished(await secondAgent.run({ ...scenario, resume: { state } }), /refund-restarted-200/);
      assert.deepEqual(listAmounts("restarted"), [LARGE_AMOUNT]);
    });

    it("records a function's exception as failed", async () => {
      assertFinished(await agent.run({ run: "failure", script: [[buildCall("refund", "failure", 1, "throw")]] }), /"state":"failed"/);
      assert.equal((await client.getOperation(executions.find(({ order }) => order === "failure")?.operation ?? "")).state, "failed");
    });

    it("calls a read and a tool of another upstream", async () => {
      const script = [[buildCall("get_order", "other", LARGE_AMOUNT)], [buildCall("add_note", "other", 1)]];
      assertFinished(await agent.run({ run: "other", script }), /get_order-other-200/, /add_note-other-1/);
    });

    it("refuses an integer that the framework may have rounded", async () => {
      assertFinished(await agent.run({ run: "rounded", script: [[buildCall("get_order", "rounded", 2 ** 60)]] }), /may have been rounded/);
      assert.deepEqual(listAmounts("rounded"), []);
    });

    it("makes no second refund when a rerun reuses call IDs for other calls", async () => {
      const options = { run: "shifted", reusesCallIds: true };
      const refund = buildCall("refund", "shifted", SMALL_AMOUNT);
      await agent.run({ ...options, script: [[refund]] });
      const reworded = await agent.run({ ...options, script: [[buildCall("refund", "shifted", SMALL_AMOUNT, "reworded")]] });
      await agent.run({ ...options, script: [[buildCall("get_order", "shifted/read", 1), refund]] });
      assert.deepEqual(listAmounts("shifted"), [SMALL_AMOUNT]);
      assertFinished(reworded, /unseen_effect.*refund-shifted-20/);
    });

    it("makes no second refund when a rerun repeats its first call and moves the refund to another ID", async () => {
      const options = { run: "moved", reusesCallIds: true };
      const [read, refund] = [buildCall("get_order", "moved/read", 1), buildCall("refund", "moved", SMALL_AMOUNT)];
      await agent.run({ ...options, script: [[read, refund]] });
      await agent.run({ ...options, script: [[read, read, refund]] });
      await agent.run({ ...options, script: [[read, buildCall("refund", "moved", SMALL_AMOUNT, "reworded")]] });
      assert.deepEqual(listAmounts("moved"), [SMALL_AMOUNT]);
    });

    it("does not run a rejected call after the effect that blocked it was denied", async () => {
      const run = "unblocked";
      await agent.run({ run, script: [[buildCall("refund", run, LARGE_AMOUNT)]] });
      const scenario = { run, script: [[buildCall("refund", run, SMALL_AMOUNT)]] };
      const state = getPausedState(await agent.run(scenario));
      await manager.deny((await waitForApproval(run)).id);
      assertFinished(await agent.run({ ...scenario, resume: { state, isRejected: true } }), /rejected by the user/);
      assert.deepEqual(listAmounts(run), []);
    });

    it("resumes a paused call whose ID is a counter", async () => {
      const run = "counter";
      const scenario = { run, reusesCallIds: true, script: [[buildCall("refund", run, LARGE_AMOUNT)]] };
      const state = getPausedState(await agent.run(scenario));
      await manager.deny((await waitForApproval(run)).id);
      assert.match((await agent.run({ ...scenario, resume: { state } })).outputs.join(), /approval_denied/);
      assert.deepEqual(await manager.listApprovals({ run }), []);
    });

    it("passes a denial to the model when the response's first call is invalid", async () => {
      const run = "invalid sibling";
      const scenario = { run, script: [[{ name: "purchase", args: { order: 1 } }, buildCall("refund", run, LARGE_AMOUNT)]] };
      const state = getPausedState(await agent.run(scenario));
      await manager.deny((await waitForApproval(run)).id);
      // A second approval request would make the resumed run wait.
      const report = await agent.run({ ...scenario, resume: { state } });
      assert.match(report.outputs.join(), /approval_denied/);
      assert.deepEqual(await manager.listApprovals({ run }), []);
    });

    // The OpenAI Agents SDK requires unique call IDs.
    if (framework !== "openai-agents") {
      it("distinguishes the turns of a model that reuses call IDs", async () => {
        const purchase = buildCall("purchase", "reused", 1);
        await agent.run({ run: "reused", reusesCallIds: true, script: [[purchase], [purchase], [purchase]] });
        assert.deepEqual(listAmounts("reused"), [1, 1, 1]);
      });
    }
  });
}
