// A legacy MCP server over HTTP whose deviations a test case scripts. It uses no SDK, so that a case can send any bytes.
import { randomUUID } from "node:crypto";
import { json } from "node:stream/consumers";

export const textResult = (text) => ({ content: [{ type: "text", text }] });
export const formatEvent = (message) => `event: message\ndata: ${JSON.stringify(message)}\n\n`;

export function sendJSON(response, body, status = 200, headers = {}) {
  response.writeHead(status, { "Content-Type": "application/json", ...headers }).end(Buffer.isBuffer(body) ? body : JSON.stringify(body));
}

export function startStream(response, headers = {}) {
  response.writeHead(200, { "Content-Type": "text/event-stream", ...headers }).flushHeaders();
  return response;
}

// ScriptedServer serves one case, which has one tool of the case's name. The case may define:
//   tool: further members of that tool's definition
//   capabilities: the server's, besides tools
//   handlers: {method: (params, session) => result}; a handler may throw a JSON-RPC error object
//   intercept(request, response, message): returns true if it has responded
//   respond(response, reply, session): sends the reply to a tools/call
//   usesSSE: the server uses the HTTP+SSE transport
export class ScriptedServer {
  callCount = 0;
  #sessions = new Map();

  constructor(name, script) {
    Object.assign(this, { name, script });
  }

  #createSession() {
    const stream = Promise.withResolvers(), resolversByID = new Map();
    const session = {
      id: randomUUID(), stream: stream.promise, setStream: stream.resolve, resolversByID,
      // sendRequest sends a request to the client on the standalone stream, and returns its response.
      async sendRequest(method, params) {
        const id = randomUUID(), response = new Promise((resolve) => resolversByID.set(id, resolve));
        (await session.stream).write(formatEvent({ jsonrpc: "2.0", id, method, params }));
        return response;
      },
    };
    this.#sessions.set(session.id, session);
    return session;
  }

  async handleHTTP(request, response) {
    const { script } = this, message = request.method === "POST" ? await json(request) : undefined;
    if (script.intercept?.(request, response, message)) return;
    let session = this.#sessions.get(request.headers["mcp-session-id"] ?? new URL(request.url, "http://server").searchParams.get("session"));
    if (script.usesSSE && request.method === "GET") {
      session = this.#createSession();
      session.setStream(startStream(response));
      return response.write(`event: endpoint\ndata: /${this.name}/messages?session=${session.id}\n\n`);
    }
    if (!script.usesSSE && message?.method === "initialize") {
      session = this.#createSession();
      response.setHeader("Mcp-Session-Id", session.id);
    }
    if (!session) return response.writeHead(script.usesSSE ? 405 : 400).end();
    if (request.method === "GET") return session.setStream(startStream(response));
    if (message?.id === undefined || !message.method) {
      session.resolversByID.get(message?.id)?.(message);
      return response.writeHead(202).end();
    }
    if (script.usesSSE) response.writeHead(202).end("Accepted");
    const reply = { jsonrpc: "2.0", id: message.id, ...(await this.#dispatch(message, session)) };
    if (script.usesSSE) (await session.stream).write(formatEvent(reply));
    else if (message.method === "tools/call" && script.respond) await script.respond(response, reply, session);
    else sendJSON(response, reply);
  }

  async #dispatch({ method, params = {} }, session) {
    if (method === "tools/call") this.callCount++;
    const handler = this.script.handlers?.[method] ?? {
      initialize: () => {
        session.capabilities = params.capabilities;
        return { protocolVersion: "2025-11-25", capabilities: { tools: {}, ...this.script.capabilities }, serverInfo: { name: this.name, version: "1" } };
      },
      ping: () => ({}),
      "tools/list": () => ({ tools: [{ name: this.name, inputSchema: { type: "object" }, ...this.script.tool }] }),
      "tools/call": () => textResult("ok"),
    }[method];
    if (!handler) return { error: { code: -32601, message: "Method not found" } };
    try {
      return { result: await handler(params, session) };
    } catch (error) {
      return { error };
    }
  }
}
