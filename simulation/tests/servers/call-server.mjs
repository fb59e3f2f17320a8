// Lists a stdio server's tools and calls one, with the TypeScript SDK's client, and prints the responses as JSON.
// Usage: node call-server.mjs CALL ENTRY...
// CALL is {name, arguments}. Each ENTRY is {command, args, env}, as in an agent host's configuration, and adds one line of output.
import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StdioClientTransport } from "@modelcontextprotocol/sdk/client/stdio.js";

const [call, ...entries] = process.argv.slice(2).map((text) => JSON.parse(text));
const options = { timeout: 300_000 };

for (const entry of entries) {
  const client = new Client({ name: "call-server", version: "1" });
  await client.connect(new StdioClientTransport(entry), options);
  const { tools } = await client.listTools({}, options);
  const response = await client.callTool(call, undefined, options).then(
    (result) => ({ result }),
    (error) => ({ error: error.message.replace(/^MCP error -?\d+: /, "") }),
  );
  console.log(JSON.stringify({ instructions: client.getInstructions(), tools, ...response }));
  await client.close();
}
