// An agent host that is configured only with writ's URL. The SDK discovers the issuer, registers a client,
// obtains a token, and performs step-up authorization when required. Prints one JSON object.
// Usage: node authorize.mjs MCP_URL [USER_TOKEN]
// With USER_TOKEN, that user consents at writ's own authorization server.
import { UnauthorizedError } from "@modelcontextprotocol/sdk/client/auth.js";
import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StreamableHTTPClientTransport } from "@modelcontextprotocol/sdk/client/streamableHttp.js";

const redirectUrl = "http://127.0.0.1/callback";
const authState = { tokens: [] };

// followRedirects follows redirects from url, with cookies, and stores the authorization code from the callback.
async function followRedirects(url) {
  const cookies = new Map();
  while (!url.href.startsWith(redirectUrl)) {
    if (url.pathname === "/hosts/consent") {
      const body = JSON.stringify({ request: url.searchParams.get("request"), allow: true });
      const consent = await fetch(new URL("/v1/hosts/consent", url), { method: "POST", headers: { authorization: `Bearer ${process.argv[3]}` }, body });
      url = new URL((await consent.json()).redirect_to);
      continue;
    }
    const response = await fetch(url, { redirect: "manual", headers: { cookie: [...cookies.values()].join("; ") } });
    for (const cookie of response.headers.getSetCookie()) cookies.set(cookie.split("=")[0], cookie.split(";")[0]);
    if (!response.headers.has("location")) throw new Error(await response.text());
    url = new URL(response.headers.get("location"), url);
  }
  if (!url.searchParams.has("code")) throw new Error(url.search);
  authState.code = url.searchParams.get("code");
}

const authProvider = {
  redirectUrl,
  clientMetadata: { redirect_uris: [redirectUrl], application_type: "native", token_endpoint_auth_method: "none" },
  clientInformation: () => authState.client,
  saveClientInformation: (client) => (authState.client = client),
  tokens: () => authState.tokens.at(-1),
  saveTokens: (tokens) => authState.tokens.push(tokens),
  codeVerifier: () => authState.verifier,
  saveCodeVerifier: (verifier) => (authState.verifier = verifier),
  redirectToAuthorization: followRedirects,
};

async function callTool(name, args) {
  for (let attempt = 0; ; attempt++) {
    const transport = new StreamableHTTPClientTransport(new URL(process.argv[2]), { authProvider });
    const client = new Client({ name: "host", version: "1" });
    try {
      await client.connect(transport);
      return await client.callTool({ name, arguments: args });
    } catch (error) {
      if (!(error instanceof UnauthorizedError) || attempt > 2) throw error;
      await transport.finishAuth(authState.code);
    } finally {
      await client.close();
    }
  }
}

const readResult = await callTool("get_order", { order_id: "1" });
const cancelResult = await callTool("cancel_order", { order_id: "1" });
console.log(JSON.stringify({ read: readResult, cancel: cancelResult, tokens: authState.tokens.map((t) => t.access_token) }));
