// The OpenID provider of a tool server at which each person has an account. It listens on a free loopback port and prints its URL.
// It signs in the account in the header X-Account, or alice, and exits when standard input is closed. Refresh tokens rotate, and
// the reuse of one revokes its grant. GET /events counts the provider's events, and GET /end-grant?TOKEN deletes the grant of an
// opaque access token, as its owner could.
import { generateKeyPairSync, randomUUID } from "node:crypto";
import { once } from "node:events";
import { createServer } from "node:http";
import Provider from "oidc-provider";

const server = createServer().listen(0, "127.0.0.1");
await once(server, "listening");
const url = `http://127.0.0.1:${server.address().port}`;

const provider = new Provider(url, {
  jwks: { keys: [generateKeyPairSync("rsa", { modulusLength: 2048 }).privateKey.export({ format: "jwk" })] },
  cookies: { keys: [randomUUID()] },
  scopes: ["openid", "offline_access", "notes"],
  clients: [{ client_id: "notes", client_secret: "notes-secret", grant_types: [], response_types: [], redirect_uris: [] }],
  findAccount: (_, accountId) => ({ accountId, claims: () => ({ sub: accountId }) }),
  issueRefreshToken: () => true,
  rotateRefreshToken: true,
  // A client renews a token that has less than 10 seconds left, so these accounts need a renewal for each request.
  ttl: { AccessToken: (_, token) => (token.accountId.startsWith("short-lived") ? 9 : 3600) },
  features: {
    devInteractions: { enabled: false },
    registration: { enabled: true },
    introspection: { enabled: true, allowedPolicy: () => true },
    revocation: { enabled: true },
    resourceIndicators: {
      enabled: true,
      getResourceServerInfo: (_, audience) => ({ scope: "notes", audience, accessTokenFormat: audience.endsWith("/jwt") ? "jwt" : "opaque" }),
    },
  },
});

const eventCounts = {};
const countEvent = (name) => (eventCounts[name] = (eventCounts[name] ?? 0) + 1);
provider.on("registration_create.success", () => countEvent("registration"));
provider.on("grant.success", ({ oidc }) => countEvent(oidc.params.grant_type));
provider.on("grant.revoked", () => countEvent("revocation"));

async function finishInteraction(req, res) {
  const { params } = await provider.interactionDetails(req, res);
  const accountId = req.headers["x-account"] ?? "alice";
  const grant = new provider.Grant({ accountId, clientId: params.client_id });
  grant.addOIDCScope(params.scope);
  grant.addResourceScope(params.resource, "notes");
  await provider.interactionFinished(req, res, { login: { accountId }, consent: { grantId: await grant.save() } });
}

async function endGrant(accessToken) {
  const token = await provider.AccessToken.find(accessToken);
  await (await provider.Grant.find(token.grantId)).destroy();
  await token.destroy();
}

const handleRequest = provider.callback();
server.on("request", (req, res) => {
  if (req.url === "/events") res.end(JSON.stringify(eventCounts));
  else if (req.url.startsWith("/end-grant?")) endGrant(req.url.split("?")[1]).then(() => res.end());
  else if (req.url.startsWith("/interaction/")) finishInteraction(req, res);
  else handleRequest(req, res);
});
console.log(`issuer ${url}`);
process.stdin.on("end", () => process.exit()).resume();
