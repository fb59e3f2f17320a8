// Type-checks and runs the examples of the manual page that its argument names. The working directory is a project in which the
// package is installed. An example starts with a comment that names its file, and each "// prints: TEXT" must appear in its output.
import assert from "node:assert/strict";
import { execFile } from "node:child_process";
import { existsSync } from "node:fs";
import { cp, mkdir, readFile, writeFile } from "node:fs/promises";
import { basename, join } from "node:path";
import { promisify } from "node:util";

import { startWrit } from "../src/testing.ts";

const runProgram = promisify(execFile);
const page = await readFile(process.argv[2] ?? "", "utf8");
const listBlocks = (language: string): string[] =>
  Array.from(page.matchAll(new RegExp(`^\`\`\`${language}\n(.*?)^\`\`\``, "gms")), (match) => match[1] ?? "");
const [config] = listBlocks("yaml");
assert.ok(config, "the page has no YAML block, expected writ's configuration");

await cp(new URL("../test/models", import.meta.url), "test/models", { recursive: true });
const examples: { path: string; source: string }[] = [];
for (const source of listBlocks("ts")) {
  const fileName = /^\/\/ (\S+\.ts)\n/.exec(source)?.[1];
  assert.ok(fileName, `an example does not start with its file name:\n${source}`);
  const directory = join("src", basename(fileName, ".ts"));
  await mkdir(directory, { recursive: true });
  await writeFile(join(directory, fileName), source);
  if (existsSync(join("test/models", fileName))) {
    await writeFile(
      join(directory, "model.ts"),
      `import { createScriptedModel } from "../../test/models/${fileName}";
      export const model = createScriptedModel({ script: [[{ name: "refund", args: { order: "A1", amount: 200 } }]] });`,
    );
  }
  examples.push({ path: join(directory, fileName), source });
}
assert.ok(examples.length > 0, "the page has no TypeScript example");
await runProgram("node_modules/.bin/tsc");

for (const { path, source } of examples) {
  await using writ = await startWrit(config);
  const env = {
    PATH: process.env.PATH,
    WRIT_BIN: process.env.WRIT_BIN,
    WRIT_URL: writ.url,
    WRIT_TOKEN: await writ.runCommand("token", "--subject", "alice", "--actor", "support"),
    WRIT_WORKER_TOKEN: await writ.runCommand("token", "--workload", "billing", "--actor", "billing"),
  };
  const approver = await writ.connectUser("alice");
  const approvalTimer = setInterval(() => void approveAll().catch(() => {}), 200);
  const approveAll = async (): Promise<unknown> => Promise.all((await approver.listApprovals()).map(({ id }) => approver.approve(id)));
  const { stdout } = await runProgram(process.execPath, [path], { env, timeout: 300_000 }).finally(() => clearInterval(approvalTimer));
  for (const [, expected = ""] of source.matchAll(/\/\/ prints: (.*)/g))
    assert.ok(stdout.includes(expected), `${path} printed:\n${stdout}\nexpected: ${expected}`);
  console.log(`ok ${basename(path)}`);
}
