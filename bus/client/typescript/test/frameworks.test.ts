// Tests the behaviour that is specific to one framework.
import assert from "node:assert/strict";
import { once } from "node:events";
import { after, before, describe, it } from "node:test";

import { Command, END, MemorySaver, MessagesAnnotation, START, StateGraph } from "@langchain/langgraph";
import { ToolNode, toolsCondition } from "@langchain/langgraph/prebuilt";
import { Agent, InputGuardrailTripwireTriggered, MemorySession, run, RunState, tool as openaiTool } from "@openai/agents";
import { assistantMessage, functionCall, ScriptedModel } from "@openai/agents/testing";
import { tool as aiTool, generateText, isStepCount, type ModelMessage } from "ai";
import { tool as langchainTool } from "langchain";
import { z } from "zod";

import * as ai from "../src/adapters/ai.ts";
import * as langgraph from "../src/adapters/langgraph.ts";
import * as openai from "../src/adapters/openai-agents.ts";
import { type Client, type Operation, OutcomeUnknownError } from "../src/index.ts";
import { startWrit, type TestServer } from "../src/testing.ts";
import { waitUntil } from "./helpers.ts";
import * as aiModels from "./models/ai.ts";
import * as langgraphModels from "./models/langgraph.ts";
import * as openaiModels from "./models/openai-agents.ts";

const CONFIG = `
upstreams:
  openai: {worker: {workload: billing}, prefix: openai_}
  langgraph: {worker: {workload: billing}, prefix: langgraph_}
  ai: {worker: {workload: billing}, prefix: ai_}
rules:
  - {tools: ["*"], when: args.amount <= 50, then: allow}
`;
const schema = z.object({ order: z.string(), amount: z.number() });
const buildScript = (name: string, order: string, ...amounts: number[]) => ({
  script: [amounts.map((amount) => ({ name, args: { order, amount } }))],
});

describe("frameworks", { concurrency: true }, () => {
  const resources = new AsyncDisposableStack();
  const executions: z.infer<typeof schema>[] = [];
  const listAmounts = (order: string) => executions.filter((args) => args.order === order).map(({ amount }) => amount);
  let writ: TestServer;
  let client: Client;
  let alice: Client;
  let openaiGuard: openai.Guard;
  let langgraphGuard: langgraph.Guard;
  let aiGuard: ai.Guard;

  function payOrder(args: z.infer<typeof schema>) {
    executions.push(args);
    if (args.order.endsWith("unknown")) throw new OutcomeUnknownError("connection reset");
    return `paid ${args.amount}`;
  }

  before(async () => {
    writ = resources.use(await startWrit(CONFIG));
    client = await writ.connectAgent("alice", "support");
    alice = await writ.connectUser("alice");
    const workerClient = await writ.connectWorkload("billing");
    const buildOptions = (upstream: string): ai.GuardOptions => ({
      client,
      workerClient,
      upstream,
      prefix: `${upstream}_`,
      getContext: (job) => job.caller,
    });
    const common = { description: "", parameters: schema, execute: payOrder };
    const openaiTools = [
      openaiTool({ ...common, name: "pay", errorFunction: null }),
      openaiTool({ ...common, name: "confirm", needsApproval: true }),
      openaiTool({ ...common, name: "whoami", execute: (_args, context) => context?.context }),
      openaiTool({
        ...common,
        name: "hang",
        timeoutMs: 1,
        execute: (_args, _context, details) => details?.signal && once(details.signal, "abort"),
      }),
    ];
    openaiGuard = resources.use(await openai.guardTools(openaiTools, buildOptions("openai")));
    langgraphGuard = resources.use(
      await langgraph.guardTools([langchainTool(payOrder, { name: "pay", schema })], buildOptions("langgraph")),
    );
    const aiTools = {
      pay: aiTool({ inputSchema: schema, execute: payOrder }),
      double: aiTool({
        inputSchema: z.object({ order: z.string(), amount: z.number().transform((amount) => 2 * amount) }),
        async *execute({ amount }) {
          yield { amount: 0, secret: "" };
          yield { amount, secret: "hidden" };
        },
        toModelOutput: ({ output }) => ({ type: "text", value: `doubled ${output.amount}` }),
      }),
    };
    aiGuard = resources.use(await ai.guardTools(aiTools, buildOptions("ai")));
  });
  after(() => resources.disposeAsync());

  describe("openai-agents", () => {
    const createAgent = (...args: Parameters<typeof buildScript>) =>
      new Agent({ name: "support", tools: openaiGuard.tools, model: openaiModels.createScriptedModel(buildScript(...args)) });

    it("runs nothing while an input guardrail of the agent is undecided", async () => {
      const responded = Promise.withResolvers<void>();
      const agent = new Agent({
        name: "support",
        tools: openaiGuard.tools,
        model: openaiModels.createScriptedModel(buildScript("pay", "tripwire", 1, 100), () => responded.resolve()),
        inputGuardrails: [
          {
            name: "slow",
            execute: () => responded.promise.then(() => client.listTools()).then(() => ({ tripwireTriggered: true, outputInfo: {} })),
          },
        ],
      });
      await assert.rejects(openaiGuard.run(agent, "help", { run: "tripwire" }), InputGuardrailTripwireTriggered);
      assert.deepEqual([listAmounts("tripwire"), await alice.listApprovals({ run: "tripwire" })], [[], []]);
    });

    it("keeps a tool's own needsApproval", async () => {
      const agent = createAgent("confirm", "own", 1);
      const { state, interruptions } = await openaiGuard.run(agent, "help", { run: "own" });
      assert.deepEqual([interruptions.length, listAmounts("own")], [1, []]);
      for (const item of interruptions) state.approve(item);
      assert.match((await openaiGuard.run(agent, state, { run: "own" })).finalOutput ?? "", /^paid 1/);
    });

    it("reads seen from a session, and pauses again while nobody has decided", async () => {
      const options = { run: "session", session: new MemorySession() };
      await openaiGuard.run(createAgent("pay", "session", 1), "help", options);
      const script = [...buildScript("pay", "session", 1).script, ...buildScript("pay", "session", 100).script];
      const agent = new Agent({ name: "support", tools: openaiGuard.tools, model: openaiModels.createScriptedModel({ script }) });
      const pausedIds = new Set<string>();
      const resumeRun = async (state: { toString(): string }) =>
        openaiGuard.run(agent, await RunState.fromString(agent, state.toString()), { ...options, onPause: ({ id }) => pausedIds.add(id) });
      const paused = await resumeRun((await openaiGuard.run(agent, "again", options)).state);
      assert.deepEqual([paused.interruptions.length, pausedIds.size], [1, 1]);
      for (const id of pausedIds) await alice.deny(id, { message: "no" });
      assert.match((await resumeRun(paused.state)).finalOutput ?? "", /approval_denied/);
    });

    for (const name of ["pay", "hang"]) {
      it(`pauses when the outcome of ${name} becomes unknown`, async () => {
        let state: string | undefined;
        const result = await openaiGuard.run(createAgent(name, "openai/unknown", 1), "help", {
          run: name,
          onPause: (operation) => (state = operation.state),
        });
        assert.deepEqual([result.interruptions.length, state], [1, "outcome_unknown"]);
      });
    }

    it("gives a function the context from getContext", async () => {
      assert.match(
        (await openaiGuard.run(createAgent("whoami", "context", 1), "help", { run: "context" })).finalOutput ?? "",
        /"subject":"alice"/,
      );
    });

    it("reports malformed arguments to the model, without a decision by the user", async () => {
      const model = new ScriptedModel([
        [functionCall("pay", "{", { callId: "broken" }), functionCall("pay", "[]", { callId: "array" })],
        [assistantMessage("done")],
      ]);
      const agent = new Agent({ name: "support", tools: openaiGuard.tools, model });
      const { state } = await openaiGuard.run(agent, "help", { run: "malformed" });
      assert.equal((await openaiGuard.run(agent, state, { run: "malformed" })).finalOutput, "done");
    });

    it("passes a denial to the model when the response's first call is malformed", async () => {
      const model = new ScriptedModel([
        [functionCall("pay", "{", { callId: "broken" }), functionCall("pay", { order: "sibling", amount: 100 }, { callId: "valid" })],
        [assistantMessage("done")],
      ]);
      const agent = new Agent({ name: "support", tools: openaiGuard.tools, model });
      const { state } = await openaiGuard.run(agent, "help", { run: "sibling" });
      for (const { id } of await alice.listApprovals({ run: "sibling" })) await alice.deny(id);
      const { history } = await openaiGuard.run(agent, state, { run: "sibling" });
      assert.match(JSON.stringify(history), /approval_denied/);
    });

    it("runs nothing outside guard.run", async () => {
      await assert.rejects(run(createAgent("pay", "outside", 1), "help"), /start the agent with guard.run/);
      assert.deepEqual(listAmounts("outside"), []);
    });
  });

  it("langgraph: rejects one of two paused calls of a ToolNode", async () => {
    const model = langgraphModels.createScriptedModel(buildScript("pay", "graph", 100, 200));
    const graph = new StateGraph(MessagesAnnotation)
      .addNode("model", async ({ messages }) => ({ messages: [await model.invoke(messages)] }))
      .addNode("tools", new ToolNode(langgraphGuard.tools))
      .addEdge(START, "model")
      .addConditionalEdges("model", toolsCondition, ["tools", END])
      .addEdge("tools", "model")
      .compile({ checkpointer: new MemorySaver() });
    const config = { configurable: { thread_id: "thread", writ_run: "graph" } };
    await graph.invoke({ messages: ["help"] }, config);
    // A ToolNode pauses at its first interrupt, while the other call's request may still be in flight.
    const waitForApprovals = (count: number) =>
      waitUntil(async () => {
        const approvals = await alice.listApprovals({ run: "graph" });
        return approvals.length === count ? approvals : undefined;
      });
    const idsByAmount = new Map((await waitForApprovals(2)).map(({ id, args }) => [(args as { amount: number }).amount, id]));
    await graph.invoke(new Command({ resume: { reject: idsByAmount.get(100) } }), config);
    const remainingIds = (await waitForApprovals(1)).map(({ id }) => id);
    assert.deepEqual(remainingIds, [idsByAmount.get(200)]);
    for (const id of remainingIds) await alice.approve(id);
    const { messages } = await graph.invoke(new Command({ resume: true }), config);
    assert.match(messages.at(-1)?.text ?? "", /cancelled.*paid 200/s);
    assert.deepEqual(listAmounts("graph"), [200]);
  });

  describe("ai", () => {
    const messages: ModelMessage[] = [{ role: "user", content: "help" }];
    const settings = { stopWhen: isStepCount(3), telemetry: { isEnabled: false } };

    it("runs nothing from a response that the provider's content filter ended", async () => {
      const model = aiModels.createScriptedModel(buildScript("pay", "filtered", 1), undefined, "content-filter");
      await generateText({ model, ...settings, ...(await aiGuard.prepare({ run: "filtered", messages })) });
      assert.deepEqual(listAmounts("filtered"), []);
    });

    it("applies a schema's transform once, and the tool's toModelOutput to its last value", async () => {
      const model = aiModels.createScriptedModel(buildScript("double", "transform", 3));
      assert.match(
        (await generateText({ model, ...settings, ...(await aiGuard.prepare({ run: "transform", messages })) })).text,
        /^doubled 6\n/,
      );
    });

    it("does not call the model again until an unknown outcome is resolved", async () => {
      const model = aiModels.createScriptedModel(buildScript("pay", "ai/unknown", 1));
      const paused = Promise.withResolvers<Operation>();
      const result = generateText({
        model,
        ...settings,
        ...(await aiGuard.prepare({ run: "unknown", messages, onPause: paused.resolve })),
      });
      const { id, state } = await paused.promise;
      assert.deepEqual([state, model.doGenerateCalls.length], ["outcome_unknown", 1]);
      await alice.resolve(id, { as: "committed" });
      assert.match((await result).text, /"state":"committed"/);
    });
  });

  it("names the valid choices for a misspelt tool", async () => {
    await assert.rejects(ai.guardTools({}, { client, include: ["pya"] }), /include has "pya", expected one of: .*ai_pay/);
  });
});
