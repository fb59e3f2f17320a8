// The cases of compare-transparency.mjs. Besides the members that ScriptedServer reads, a case may define:
//   run(client, name): returns the observed value. Default: call the tool with `args`, and return its text.
//   expected: that value. Default "ok".
//   expectedRefusal: a substring of the value through writ, if a promise forbids the direct behaviour.
//   settings: further settings of the upstream
//   usesTLS: the server has a certificate from a private authority
//   skipsDirect: the reason why the SDK's client alone cannot run the case
import { brotliCompressSync, createGzip, deflateRawSync, deflateSync, gzipSync, zstdCompressSync } from "node:zlib";
import { ResultSchema } from "@modelcontextprotocol/sdk/types.js";
import { formatEvent, sendJSON, startStream, textResult } from "./scripted-server.mjs";

const compressWith = (encoding, compress) => ({
  respond: (response, reply) => sendJSON(response, compress(JSON.stringify(reply)), 200, { "Content-Encoding": encoding }),
});

// acceptValue is a case whose input and output schemas have property as the schema of value.
function acceptValue(property, value, rootKeywords = {}) {
  const schema = { type: "object", properties: { value: property }, ...rootKeywords };
  return {
    tool: { inputSchema: schema, outputSchema: schema }, args: { value },
    handlers: { "tools/call": (params) => ({ ...textResult("ok"), structuredContent: params.arguments }) },
  };
}

// acceptArgument is acceptValue for a schema that the SDK's client cannot compile, and never needs to as an input schema.
const acceptArgument = (property, value, rootKeywords = {}) => ({
  tool: { inputSchema: { type: "object", properties: { value: property }, ...rootKeywords } }, args: { value },
});

const requestInput = (method, params, describe) => ({
  handlers: { "tools/call": async (_, session) => textResult(describe(await session.sendRequest(method, params))) },
});
const elicitName = {
  ...requestInput("elicitation/create", { message: "Name?", requestedSchema: { type: "object", properties: { name: { type: "string" } } } },
    (response) => response.result?.content.name ?? response.error.message),
  expected: "Ann",
};

const sendRaw = (client, method, params) => client.request({ method, params }, ResultSchema);
const newTool = (name) => ({ name, inputSchema: { type: "object" } });
const draft7 = { $schema: "http://json-schema.org/draft-07/schema#" };
const longPrompt = "word ".repeat(300_000);
const skill = { uri: "skill://tea/SKILL.md", frontmatter: { name: "tea", description: "Brew tea" }, resources: [{ uri: "skill://tea/SKILL.md" }, { uri: "skill://tea/notes/green.md" }] };
const resourceHandlers = (text, mimeType) => ({
  "resources/list": () => ({ resources: [] }),
  "resources/templates/list": () => ({ resourceTemplates: [] }),
  "resources/read": ({ uri }) => ({ contents: [{ uri, mimeType, text }] }),
});

export const cases = {
  // Responses.
  gzip: compressWith("gzip", gzipSync),
  deflate: compressWith("deflate", deflateSync),
  raw_deflate: compressWith("deflate", deflateRawSync),
  zstd: compressWith("zstd", zstdCompressSync),
  brotli: compressWith("br", brotliCompressSync),
  unknown_encoding: compressWith("utf-8", (text) => Buffer.from(text)),
  gzip_stream: {
    respond(response, reply) {
      const gzip = createGzip();
      gzip.pipe(startStream(response, { "Content-Encoding": "gzip" }));
      gzip.end(formatEvent(reply));
    },
  },
  string_id: { respond: (response, reply) => sendJSON(response, { ...reply, id: String(reply.id) }) },
  status_201: { respond: (response, reply) => sendJSON(response, reply, 201) },
  array_response: { respond: (response, reply) => sendJSON(response, [reply]) },
  byte_order_mark: { respond: (response, reply) => sendJSON(response, Buffer.from(`\ufeff${JSON.stringify(reply)}`)) },
  stream_byte_order_mark: { respond: (response, reply) => startStream(response).end(`\ufeffdata: ${JSON.stringify(reply)}\n\n`) },
  multiline_event: { respond: (response, reply) => startStream(response).end(`:\r\n\r\n${JSON.stringify(reply, null, 1).replace(/^/gm, "data:").replaceAll("\n", "\r\n")}\r\n\r\n`) },
  response_on_get_stream: {
    async respond(response, reply, session) {
      response.writeHead(202).end();
      (await session.stream).write(formatEvent(reply));
    },
  },

  // Connections and sessions.
  affinity_cookie: {
    skipsDirect: "fetch has no cookie jar, and keeps its node only by reusing a connection",
    intercept(request, response, message) {
      if (message?.method === "initialize") response.setHeader("Set-Cookie", "node=7; Path=/");
      else if (request.headers["mcp-session-id"] && request.headers.cookie !== "node=7") return response.writeHead(404).end();
    },
  },
  redirect: { intercept: (request, response) => !request.url.endsWith("/") && response.writeHead(307, { Location: `${request.url}/` }).end() },
  private_authority: { usesTLS: true },
  sse: { usesSSE: true },
  sse_large_result: {
    usesSSE: true, handlers: { "tools/call": () => textResult(longPrompt) }, expected: longPrompt.length,
    run: async (client, name) => (await client.callTool({ name })).content[0].text.length,
  },
  sse_post_opens_stream: {
    usesSSE: true,
    intercept: (request, response) => request.method === "POST" && !request.url.includes("messages") && startStream(response).write("event: endpoint\ndata: /unused\n\n"),
  },

  // Input requests.
  elicitation_on_get_stream: elicitName,
  sse_elicitation: { ...elicitName, usesSSE: true },
  long_sampling_prompt: {
    ...requestInput("sampling/createMessage", { maxTokens: 9, messages: [{ role: "user", content: { type: "text", text: longPrompt } }] }, (response) => response.result.content.text),
    expected: String(longPrompt.length),
  },
  roots: { ...requestInput("roots/list", {}, (response) => response.result.roots[0].uri), settings: { roots: ["/srv/my project"] }, expected: "file:///srv/my%20project" },

  // Lists and names.
  empty_cursor_continues: {
    handlers: { "tools/list": ({ cursor }) => (cursor === "" ? { tools: [newTool("empty_cursor_continues")] } : { tools: [newTool("on_first_page")], nextCursor: "" }) },
  },
  empty_cursor_ends: {
    handlers: { "tools/list": ({ cursor }) => (cursor ? { tools: [newTool("empty_cursor_ends")], nextCursor: "" } : { tools: [newTool("before_last_page")], nextCursor: "2" }) },
  },
  empty_prompt_cursor: {
    capabilities: { prompts: {} },
    handlers: { "prompts/list": ({ cursor }) => (cursor === "" ? { prompts: [{ name: "second" }] } : { prompts: [{ name: "first" }], nextCursor: "" }) },
    async run(client) {
      const { prompts, nextCursor } = await client.listPrompts();
      return [...prompts, ...(await client.listPrompts({ cursor: nextCursor })).prompts].map(({ name }) => name);
    },
    expected: ["first", "second"],
  },
  "dotted.name": {},

  // Schemas.
  nullable: acceptValue({ type: "string", nullable: true }, null),
  unicode_lookahead: acceptValue({ type: "string", pattern: "^(?!_)\\p{L}+$" }, "Zoë"),
  unicode_space: acceptValue({ type: "string", pattern: "^a\\s[\\s-]$" }, "a\u00a0\u3000"),
  any_character_class: acceptValue({ type: "string", pattern: "^[^]+[\\s\\S]$" }, "a\nb"),
  draft7_format: acceptValue({ type: "string", format: "date-time" }, "2027-01-09 20:00:00Z", draft7),
  unknown_draft: acceptValue({ type: "string" }, "a", { $schema: "http://json-schema.org/schema#" }),
  null_keywords: acceptArgument({ type: "object", required: null, properties: null, description: null }, {}),
  boolean_required: acceptArgument({ type: "string", required: true }, "a"),
  duplicate_required: acceptValue({ type: "string" }, "a", { required: ["value", "value"] }),
  boolean_exclusive_minimum: acceptArgument({ type: "number", minimum: 0, exclusiveMinimum: true }, 1),
  draft4_exclusive_minimum: {
    ...acceptArgument({ type: "number", minimum: 0, exclusiveMinimum: true }, 0, { $schema: "http://json-schema.org/draft-04/schema#" }),
    expectedRefusal: "must be more than 0", callCount: 0,
  },
  ignored_schema: { ...acceptArgument({ type: "int" }, "7"), settings: { tools: { ignored_schema: { schema: "ignore" } } } },

  // Errors.
  undeclared_error: {
    handlers: { "tools/call": () => Promise.reject({ code: -32602, message: "bad date" }) },
    expected: "MCP error -32602: bad date", expectedRefusal: "outcome_unknown (tool_error): the server responded with JSON-RPC error -32602; if that error means that nothing happened, the operator can declare it in clean_error",
  },
  clean_error: {
    handlers: { "tools/call": () => Promise.reject({ code: -32603, message: "connect ECONNREFUSED" }) },
    settings: { clean_error: 'error.message.contains("ECONNREFUSED")' }, expected: "MCP error -32603: connect ECONNREFUSED", expectedRefusal: "not_started (upstream_refused)",
  },
  other_error: {
    handlers: { "tools/call": () => Promise.reject({ code: -32603, message: "timeout" }) },
    settings: { tools: { other_error: { clean_error: "error.code == -32602" } } }, expected: "MCP error -32603: timeout", expectedRefusal: "outcome_unknown",
  },

  // Extensions.
  app: {
    settings: { apps: true }, capabilities: { resources: {} },
    handlers: {
      ...resourceHandlers("<script>render()</script>", "text/html;profile=mcp-app"),
      "tools/list": (_, session) => ({
        tools: [{ ...newTool("app"), ...(session.capabilities.extensions?.["io.modelcontextprotocol/ui"] && { _meta: { ui: { resourceUri: "ui://chart" } } }) }],
      }),
    },
    async run(client, name) {
      const tool = (await client.listTools()).tools.find((tool) => tool.name === name);
      return (await client.readResource({ uri: tool._meta.ui.resourceUri })).contents;
    },
    expected: [{ uri: "ui://chart", mimeType: "text/html;profile=mcp-app", text: "<script>render()</script>" }],
  },
  skills: {
    capabilities: { resources: {}, extensions: { "io.modelcontextprotocol/skills": { directoryRead: true } } },
    handlers: {
      ...resourceHandlers("70 degrees", "text/markdown"),
      "skills/list": () => ({ skills: [skill] }),
      "skills/get": () => ({ skill }),
      "resources/directory/read": ({ uri }) => ({ resources: [{ uri: `${uri}/green.md`, name: "green.md" }] }),
    },
    run: async (client) => [
      client.getServerCapabilities().extensions["io.modelcontextprotocol/skills"],
      (await sendRaw(client, "skills/list", {})).skills,
      (await sendRaw(client, "skills/get", { uri: skill.uri })).skill,
      (await sendRaw(client, "resources/directory/read", { uri: "skill://tea/notes" })).resources[0].uri,
      (await client.readResource({ uri: "skill://tea/notes/green.md" })).contents[0].text,
    ],
    expected: [{ directoryRead: true }, [skill], skill, "skill://tea/notes/green.md", "70 degrees"],
  },
  denied_skills: {
    capabilities: { resources: {}, extensions: { "io.modelcontextprotocol/skills": {} } },
    handlers: { ...resourceHandlers("", "text/plain"), "resources/list": () => ({ resources: [{ name: "private", uri: "private://SKILL.md" }] }), "skills/get": () => ({ skill: "ok" }) },
    run: async (client) => (await sendRaw(client, "skills/get", { uri: "private://SKILL.md" })).skill,
    expectedRefusal: "private skills",
  },
};

// oxlint-disable-next-line unicorn/no-thenable -- A rule of the configuration has the member then.
export const rules = [{ then: "allow" }, { name: "private skills", tools: ["skills/get"], when: 'args.uri.startsWith("private:")', then: "deny" }];
