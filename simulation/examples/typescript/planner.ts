// Cancels a customer's first order through two sub-agents, using only the official NATS client.
//
//   npm install && WRIT_TOKEN=$(writ token --subject alice --actor planner) node planner.ts
import { createHash } from "node:crypto";
import { setTimeout as sleep } from "node:timers/promises";
import { connect, RequestError, TimeoutError } from "@nats-io/transport-node";

type Operation = { id: string; state: string; reason: string; result?: { structuredContent?: unknown } };
type Refusal = { reason: string; detail: string; retry_after_ms?: number };

const writUrl = process.env.WRIT_URL ?? "http://127.0.0.1:7420";
const { url: servers } = (await (await fetch(`${writUrl}/v1/bus`)).json()) as { url: string };

async function connectAgent(token: string) {
  const callerId = createHash("sha256").update(token).digest("hex").slice(0, 32);
  const nats = await connect({ servers, token, inboxPrefix: `writ.inbox.${callerId}` });

  // Retrying is safe, because every effect has an idempotency key.
  async function sendRequest<T>(verb: string, body: object): Promise<T> {
    for (;;) {
      let response: T & { refusal?: Refusal };
      try {
        response = (await nats.request(`writ.v1.${callerId}.${verb}`, JSON.stringify(body), { timeout: 30_000 })).json();
      } catch (error) {
        if (nats.isClosed() || !(error instanceof RequestError || error instanceof TimeoutError)) throw error;
        await sleep(500);
        continue;
      }
      if (!response.refusal) return response;
      if (!response.refusal.retry_after_ms) throw new Error(`${response.refusal.reason}: ${response.refusal.detail}`);
      await sleep(response.refusal.retry_after_ms);
    }
  }

  return {
    close: () => nats.close(),
    delegate: async (terms: object) => connectAgent((await sendRequest<{ access_token: string }>("delegate", terms)).access_token),
    async runIntent(intent: object) {
      let op = await sendRequest<Operation>("call", intent);
      while (["pending", "awaiting_approval", "started"].includes(op.state)) {
        const lastState = op.state;
        if (lastState === "awaiting_approval") console.log("awaiting approval:", op.id);
        while (op.state === lastState) op = await sendRequest<Operation>("wait", { operation: op.id, state: lastState });
      }
      return op;
    },
  };
}

const ticketId = "ticket-1";
const planner = await connectAgent(process.env.WRIT_TOKEN!);

const reader = await planner.delegate({ actor: "reader", tools: ["list_orders"], ttl: "10m" });
const listOp = await reader.runIntent({ tool: "list_orders", args: { user_id: "alice" } });
if (listOp.state !== "committed") throw new Error(`no orders were found: ${listOp.reason}`);
const orderList = listOp.result?.structuredContent as { orders: [{ order_id: string }] };
const orderId = orderList.orders[0].order_id;

// The clerk's grant covers only orderId, so writ refuses the call for order 2.
const clerk = await planner.delegate({ actor: "clerk", tools: ["cancel_order"], objects: [`order:${orderId}`], ttl: "1h" });
for (const id of ["2", orderId]) {
  // The key is derived from the task, so a second run uses the same key.
  const op = await clerk.runIntent({ tool: "cancel_order", args: { order_id: id }, key: `${ticketId}/cancel/${id}`, correlation: ticketId });
  console.log(`order ${id}:`, op.state, op.reason);
}
await Promise.all([planner.close(), reader.close(), clerk.close()]);
