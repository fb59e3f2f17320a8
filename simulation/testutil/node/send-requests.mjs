// Sends requests with one of the TypeScript clients, and prints the responses as a JSON array.
// Usage: node send-requests.mjs v1|v2|v2-modern SERVER REQUESTS
// SERVER is {command, args, env} or {url, token}; REQUESTS is [[client method, params], ...].
// With opensLinks: false in SERVER, the client does not offer to open links.
const [clientKind, ...jsonArgs] = process.argv.slice(2);
const [server, requests] = jsonArgs.map((text) => JSON.parse(text));

const modulePaths = clientKind === "v1"
  ? ["sdk/client/index.js", "sdk/client/stdio.js", "sdk/client/streamableHttp.js"]
  : ["client", "client/stdio"];
const sdk = Object.assign({}, ...(await Promise.all(modulePaths.map((path) => import(`@modelcontextprotocol/${path}`)))));

const client = new sdk.Client({ name: "send-requests", version: "1" }, {
  capabilities: { elicitation: { form: {}, ...(server.opensLinks !== false && { url: {} }) }, sampling: {} },
  ...(clientKind === "v2-modern" && { versionNegotiation: { mode: { pin: "2026-07-28" } } }),
});
const types = clientKind === "v1" && (await import("@modelcontextprotocol/sdk/types.js"));
client.setRequestHandler(types ? types.ElicitRequestSchema : "elicitation/create",
  () => ({ action: "accept", content: { name: "Ann" } }));
client.setRequestHandler(types ? types.CreateMessageRequestSchema : "sampling/createMessage",
  () => ({ role: "assistant", model: "none", content: { type: "text", text: "sampled" } }));

await client.connect(server.url
  ? new sdk.StreamableHTTPClientTransport(new URL(server.url), { requestInit: { headers: { Authorization: `Bearer ${server.token}` } } })
  : new sdk.StdioClientTransport({ ...server, stderr: "ignore" }));

const responses = [];
for (const [method, params] of requests) {
  responses.push(await client[method](params).catch((error) => ({ error: error.code ?? error.message })));
}
await client.close();
process.stdout.write(JSON.stringify(responses), () => process.exit(0));
