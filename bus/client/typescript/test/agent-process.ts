// An agent process that a test kills. It runs the scenarios in its argument, and sends a message for each function call and each
// finished run.
import { execFile } from "node:child_process";
import { promisify } from "node:util";

import { Client } from "../src/index.ts";
import { createAgent, type RunReport, type Scenario } from "./agents/scenario.ts";

export interface ProcessOptions {
  framework: string;
  url: string;
  dataDirectory: string;
  scenarios: Scenario[];
  /** The agent's token. Without it, each request has a new token that expires after 8 s. */
  token?: string;
  /** With this token, the process serves its own functions, which never return, as the upstream `local`. */
  workerToken?: string;
}

export type ProcessMessage = { calledOrder: string } | { run: string; report: RunReport; lastToken?: string };

const { framework, url, dataDirectory, scenarios, token, workerToken } = JSON.parse(process.argv[2] ?? "") as ProcessOptions;
const sendMessage = (message: ProcessMessage) => process.send?.(message);
// The listener keeps the process alive until the test kills it, or until the test's own process exits.
process.on("disconnect", () => process.exit(1));

let lastToken: string | undefined;
async function createShortLivedToken() {
  const args = ["--data", dataDirectory, "token", "--subject", "alice", "--actor", "support", "--ttl", "8s"];
  return (lastToken = (await promisify(execFile)(process.env.WRIT_BIN || "writ", args)).stdout.trim());
}

const agent = await createAgent(framework, (_name, { order }) => new Promise(() => sendMessage({ calledOrder: order })), {
  client: new Client({ url, token: token ?? createShortLivedToken }),
  ...(workerToken && { upstream: "local", prefix: "local_", workerClient: new Client({ url, token: workerToken }) }),
});
await Promise.all(scenarios.map(async (scenario) => sendMessage({ run: scenario.run, report: await agent.run(scenario), lastToken })));
