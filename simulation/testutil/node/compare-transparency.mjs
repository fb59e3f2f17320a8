// Runs each case of transparency-cases.mjs with the TypeScript SDK's client, directly and through writ.
// Usage: node compare-transparency.mjs CERTIFICATE KEY
// It prints writ's configuration as one line, reads {url, token} from stdin, and prints the outcomes as a JSON array.
import { once } from "node:events";
import { readFileSync } from "node:fs";
import http from "node:http";
import https from "node:https";
import { json } from "node:stream/consumers";
import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { SSEClientTransport } from "@modelcontextprotocol/sdk/client/sse.js";
import { StreamableHTTPClientTransport } from "@modelcontextprotocol/sdk/client/streamableHttp.js";
import { CreateMessageRequestSchema, ElicitRequestSchema, ListRootsRequestSchema } from "@modelcontextprotocol/sdk/types.js";
import { ScriptedServer } from "./scripted-server.mjs";
import { cases, rules } from "./transparency-cases.mjs";

const servers = new Map(Object.entries(cases).map(([name, script]) => [name, new ScriptedServer(name, script)]));
const routeRequest = (request, response) => servers.get(request.url.split("/")[1]).handleHTTP(request, response).catch(() => response.destroy());
const [cert, key] = process.argv.slice(2).map((path) => readFileSync(path));
const listeners = [http.createServer(routeRequest), https.createServer({ cert, key }, routeRequest)];
for (const listener of listeners) await once(Object.assign(listener, { keepAliveTimeout: 0 }).listen(0, "127.0.0.1"), "listening");
const getURL = (name) => (cases[name].usesTLS ? `https://127.0.0.1:${listeners[1].address().port}/${name}` : `http://127.0.0.1:${listeners[0].address().port}/${name}`);

const upstreams = Object.fromEntries(Object.keys(cases).map((name) => [name.replace(".", "_"), { url: getURL(name), ...cases[name].settings }]));
console.log(JSON.stringify({ rules, upstreams }));
const writ = await json(process.stdin);

async function connectClient(transport) {
  const client = new Client({ name: "compare-transparency", version: "1" }, {
    capabilities: { elicitation: {}, sampling: {}, roots: {}, extensions: { "io.modelcontextprotocol/ui": { mimeTypes: ["text/html;profile=mcp-app"] } } },
  });
  client.setRequestHandler(ElicitRequestSchema, () => ({ action: "accept", content: { name: "Ann" } }));
  client.setRequestHandler(ListRootsRequestSchema, () => ({ roots: [{ uri: "file:///srv/my%20project" }] }));
  client.setRequestHandler(CreateMessageRequestSchema,
    ({ params }) => ({ role: "assistant", model: "none", content: { type: "text", text: String(params.messages[0].content.text.length) } }));
  await client.connect(transport);
  await client.listTools(); // The client validates a result only against a schema that it has listed.
  return client;
}

async function runCase(name, client) {
  const server = servers.get(name), { run, args } = cases[name], callTool = async () => (await client.callTool({ name, arguments: args })).content[0].text;
  server.callCount = 0;
  return { value: await (run ?? callTool)(client, name).catch((error) => error.message), callCount: server.callCount };
}

const writClient = await connectClient(new StreamableHTTPClientTransport(new URL(writ.url), { requestInit: { headers: { Authorization: `Bearer ${writ.token}` } } }));
const outcomes = [];
for (const [name, { usesSSE, skipsDirect, expected = "ok", expectedRefusal, callCount }] of Object.entries(cases)) {
  const outcome = { name, expected, expectedRefusal };
  if (!skipsDirect) {
    const client = await connectClient(new (usesSSE ? SSEClientTransport : StreamableHTTPClientTransport)(new URL(getURL(name))));
    outcome.direct = await runCase(name, client);
    await client.close();
  }
  outcomes.push({ ...outcome, proxied: await runCase(name, writClient), expectedCallCount: callCount ?? outcome.direct?.callCount ?? 1 });
}
process.stdout.write(JSON.stringify(outcomes), () => process.exit(0));
