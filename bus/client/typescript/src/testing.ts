import { type ChildProcess, execFile, spawn } from "node:child_process";
import { mkdtemp, readFile, rm, writeFile } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { promisify } from "node:util";

import { Client } from "./client.ts";
import { delay } from "./transport.ts";

const START_TIMEOUT_MS = 60_000;
const READINESS_INTERVAL_MS = 20;
const MAX_LOG_LENGTH = 64 << 10;

/** A temporary writ server. */
export interface TestServer extends AsyncDisposable {
  readonly url: string;
  readonly dataDirectory: string;
  /** Runs a writ command as the operator, such as `runCommand("approve", id)`, and returns its trimmed standard output. */
  runCommand(...args: string[]): Promise<string>;
  /** Returns a client with which `actor` acts for `subject`. `flags`, such as `--scope`, are passed to `writ token`. */
  connectAgent(subject: string, actor: string, ...flags: string[]): Promise<Client>;
  /** Returns a client with a user token of `subject`, which can approve calls. */
  connectUser(subject: string, ...flags: string[]): Promise<Client>;
  /** Returns a client with the own token of `workload`, which can serve a worker upstream. */
  connectWorkload(workload: string): Promise<Client>;
  /** Kills the server, and removes its data. */
  stop(): Promise<void>;
}

/** Starts the binary in `WRIT_BIN`, or else `writ` on `PATH`, on a free loopback port with `config`, which is YAML. */
export async function startWrit(config: string): Promise<TestServer> {
  const program = process.env.WRIT_BIN || "writ";
  // These variables would direct a command to another server.
  const env = Object.fromEntries(Object.entries(process.env).filter(([name]) => !name.startsWith("WRIT_")));
  const directory = await mkdtemp(join(tmpdir(), "writ-"));
  const dataDirectory = join(directory, "data");
  const configPath = join(directory, "writ.yaml");
  await writeFile(configPath, config);

  const child = spawn(program, ["--data", dataDirectory, "serve", "--config", configPath, "--listen", "127.0.0.1:0"], {
    env,
    stdio: ["ignore", "ignore", "pipe"],
  });
  let log = "";
  child.stderr.setEncoding("utf8").on("data", (text: string) => (log = (log + text).slice(-MAX_LOG_LENGTH)));
  child.on("error", (error) => (log += `${error.message}: set WRIT_BIN to the writ binary, or add it to PATH`));
  const closed = new Promise((resolve) => child.on("close", resolve));
  const killServer = (): boolean => child.kill("SIGKILL");
  process.on("exit", killServer);
  const stop = async (): Promise<void> => {
    process.off("exit", killServer);
    killServer();
    await closed;
    await rm(directory, { recursive: true, force: true });
  };

  const url = await waitForUrl(child, dataDirectory);
  if (url === undefined) {
    await stop();
    throw new Error(`${program} serve exited, or was not ready within ${START_TIMEOUT_MS} ms:\n${log}`);
  }
  const runCommand = async (...args: string[]): Promise<string> =>
    (await promisify(execFile)(program, ["--data", dataDirectory, ...args], { env })).stdout.trim();
  const connectWithFlags = async (...flags: string[]): Promise<Client> => new Client({ url, token: await runCommand("token", ...flags) });
  return {
    url,
    dataDirectory,
    runCommand,
    connectAgent: (subject, actor, ...flags) => connectWithFlags("--subject", subject, "--actor", actor, ...flags),
    connectUser: (subject, ...flags) => connectWithFlags("--subject", subject, "--person", ...flags),
    connectWorkload: (workload) => connectWithFlags("--workload", workload, "--actor", workload),
    stop,
    [Symbol.asyncDispose]: stop,
  };
}

/** Returns the URL that the server writes once it is ready, or undefined if it exits or times out first. */
async function waitForUrl(child: ChildProcess, dataDirectory: string): Promise<string | undefined> {
  const timeout = AbortSignal.timeout(START_TIMEOUT_MS);
  while (child.exitCode === null && child.signalCode === null && !timeout.aborted) {
    try {
      return (JSON.parse(await readFile(join(dataDirectory, "server.json"), "utf8")) as { url: string }).url;
    } catch {
      await delay(READINESS_INTERVAL_MS);
    }
  }
  return undefined;
}
