// A legacy MCP server on stdio whose tools depend on its process and client.
// It starts once the file in START_FILE, if set, exists.
import { existsSync } from "node:fs";
import { createInterface } from "node:readline";
import { setTimeout } from "node:timers/promises";

while (process.env.START_FILE && !existsSync(process.env.START_FILE)) await setTimeout(20);

const send = (message) => console.log(JSON.stringify({ jsonrpc: "2.0", ...message }));
const readOnly = { annotations: { readOnlyHint: true } };
// TERM_ORDER gives the order of a set, as Python's hash seed does.
const required = (process.env.TERM_ORDER ?? "ab").split("");
const tools = [
  { name: "session.describe", inputSchema: { type: "object" }, ...readOnly },
  { name: "add_tool", inputSchema: { type: "object" }, ...readOnly },
  { name: "pair", description: process.env.PAIR_DESCRIPTION, inputSchema: { type: "object", required }, ...readOnly },
];
let capabilities, resolveRoots;

const handlers = {
  initialize(params) {
    ({ capabilities } = params);
    return { protocolVersion: "2025-11-25", capabilities: { tools: { listChanged: true } }, serverInfo: { name: "session-server", version: "1" } };
  },
  "tools/list": () => ({ tools }),
  async "tools/call"({ name, arguments: args }) {
    let text = name;
    if (name === "add_tool") {
      tools.push({ name: args.name, inputSchema: { type: "object" }, ...readOnly });
      send({ method: "notifications/tools/list_changed" });
    } else if (name === "session.describe") {
      const roots = capabilities.roots && new Promise((resolve) => (resolveRoots = resolve));
      if (roots) send({ id: "roots", method: "roots/list" });
      text = JSON.stringify({ capabilities: Object.keys(capabilities).sort(), root: (await roots)?.[0].uri, pane: process.env.TMUX_PANE, secret: process.env.TMUX_NONCE });
    }
    return { content: [{ type: "text", text }] };
  },
};

createInterface(process.stdin).on("line", async (line) => {
  const { id, method, params, result } = JSON.parse(line);
  if (!method) resolveRoots(result.roots);
  else if (id !== undefined) send(handlers[method] ? { id, result: await handlers[method](params) } : { id, error: { code: -32601, message: "Method not found" } });
});
