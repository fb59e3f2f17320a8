// An OpenID provider that listens on a free loopback port and prints its URL. Its only account
// signs in and consents automatically. It exits when standard input is closed.
// Usage: node issuer.mjs [ACCESS_TOKEN_TTL_SECONDS]
import { generateKeyPairSync, randomUUID } from "node:crypto";
import { once } from "node:events";
import { createServer } from "node:http";
import Provider from "oidc-provider";

const server = createServer().listen(0, "127.0.0.1");
await once(server, "listening");
const url = `http://127.0.0.1:${server.address().port}`;
const scope = "orders:read orders:cancel";
const accountClaims = { customer: "alice", groups: ["finance", "operator"] };
const nativeClient = {
  application_type: "native",
  token_endpoint_auth_method: "none",
  grant_types: ["authorization_code", "refresh_token"],
  redirect_uris: ["http://127.0.0.1/callback"],
};

const provider = new Provider(url, {
  jwks: { keys: [generateKeyPairSync("rsa", { modulusLength: 2048 }).privateKey.export({ format: "jwk" })] },
  cookies: { keys: [randomUUID()] },
  scopes: ["openid", "offline_access", "orders:read"],
  clients: [
    { client_id: "runtime", client_secret: "runtime-secret", grant_types: ["client_credentials"], response_types: [], redirect_uris: [] },
    { client_id: "console", ...nativeClient, redirect_uris: [...nativeClient.redirect_uris, "http://127.0.0.1/sign-in", "http://localhost/sign-in"] },
    { client_id: "registered", ...nativeClient },
  ],
  claims: { openid: ["sub", "customer", "groups"] },
  findAccount: (_, accountId) => ({ accountId, claims: () => ({ sub: accountId, ...accountClaims }) }),
  extraTokenClaims: (_, token) => (token.accountId ? accountClaims : { customer: token.clientId, groups: [] }),
  issueRefreshToken: (_, client) => client.grantTypeAllowed("refresh_token") && process.env.REFRESH === "true",
  rotateRefreshToken: true,
  fetch: (target, options) => fetch(target, { ...options, dispatcher: undefined }), // The default refuses the test's loopback server.
  features: {
    devInteractions: { enabled: false },
    registration: { enabled: process.env.REGISTRATION !== "false" },
    clientCredentials: { enabled: true },
    introspection: { enabled: true },
    backchannelLogout: { enabled: true },
    resourceIndicators: {
      enabled: true,
      getResourceServerInfo: (_, audience) => ({ scope, audience, accessTokenFormat: process.env.OPAQUE ? "opaque" : "jwt", accessTokenTTL: Number(process.argv[2] ?? 3600) }),
    },
  },
});

async function finishInteraction(req, res) {
  const { params } = await provider.interactionDetails(req, res);
  const grant = new provider.Grant({ accountId: "u-7f3a", clientId: params.client_id });
  grant.addOIDCScope(params.scope ?? "");
  if (params.resource) grant.addResourceScope(params.resource, params.scope ?? "");
  await provider.interactionFinished(req, res, { login: { accountId: "u-7f3a" }, consent: { grantId: await grant.save() } });
}

// sendLogout sends the account's logout token for the console's client to the request's uri parameter.
async function sendLogout(req, res) {
  const client = await provider.Client.find("console");
  client.backchannelLogoutUri = new URL(req.url, url).searchParams.get("uri");
  await client.backchannelLogout("u-7f3a").catch((error) => res.writeHead(502).write(String(error)));
  res.end();
}

const handleRequest = provider.callback();
const handlersByPath = { interaction: finishInteraction, logout: sendLogout };
server.on("request", (req, res) => (handlersByPath[req.url.split(/[/?]/)[1]] ?? handleRequest)(req, res));
console.log(`issuer ${url}`);
process.stdin.on("end", () => process.exit()).resume();
