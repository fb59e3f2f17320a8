// Enrols passkeys and signs decisions. It runs before console.js, and uses that script's helpers only after both have loaded.
// A challenge is computed from the text of the dialog, as docs/passkeys.md specifies, and is never taken from the server.
"use strict";

const passkeys = (() => {
  const KNOWN_KEYS_ITEM = "writ-known-passkeys", SIGN_IN_ITEM = "writ-passkey-sign-in";
  // MAX_INDENTED_LENGTH is the length above which JSON is displayed without indentation, which needs an element for each line.
  const MAX_INDENTED_LENGTH = 200_000;
  const INVISIBLE_PATTERN = /((?! )[\p{C}\p{Z}\p{Default_Ignorable_Code_Point}\u2800\ufffd])/u;
  const JSON_TOKEN_PATTERN = /"[^"\\]*(?:\\.[^"\\]*)*"|\{\}|\[\]|[^]/g;
  // MEMBERS_BY_ROUTE maps each route that accepts a signature to its member in a request for a statement.
  const MEMBERS_BY_ROUTE = { "operations/approve": "approve", "operations/resolve": "resolve", "passkeys/confirm": "confirm", "standings/": "standing" };
  const TITLES_BY_DECISION = {
    approve: "Approve this call once", edit: "Approve this call once, with your arguments", resolve: "Record this outcome",
    standing: "Approve ALL matching calls, until the expiry", confirm: "Confirm that this passkey belongs to its owner",
  };

  const createElement = (name, properties, ...children) => {
    const element = Object.assign(document.createElement(name), properties);
    element.append(...children);
    return element;
  };
  const encodeText = (text) => new TextEncoder().encode(text);
  const encodeBase64 = (bytes) => btoa(String.fromCharCode(...new Uint8Array(bytes)));
  const decodeBase64 = (text) => Uint8Array.from(atob(text), (character) => character.charCodeAt(0));
  const encodeHex = (bytes) => Array.from(new Uint8Array(bytes), (byte) => byte.toString(16).padStart(2, "0")).join("");
  const createRandomText = () => encodeHex(crypto.getRandomValues(new Uint8Array(16)));
  const hashNetstrings = (...parts) => crypto.subtle.digest("SHA-256", encodeText(parts.map((part) => `${encodeText(part).length}:${part},`).join("")));
  const describeCredential = (key) => ({ type: "public-key", id: decodeBase64(key.credential_id) });
  const getRelyingPartyID = (origin) => new URL(origin).hostname;
  const listSigningKeys = (list) => list.passkeys.filter((key) => key.vouched_by && !key.removed && getRelyingPartyID(key.origin) === getRelyingPartyID(list.origin));

  function requireOrigin({ origin }) {
    if (location.origin !== origin) throw new Error(`Passkeys work only at ${origin}. Open the console there.`);
    if (!window.PublicKeyCredential) throw new Error("Passkeys need a browser that supports them, and HTTPS or localhost.");
  }

  // Statements. Layout adds no character, so the textContent of a value's element is exactly the value.

  function appendText(parent, text) {
    text.split(INVISIBLE_PATTERN).forEach((part, index) => {
      if (index % 2 === 0) return part && parent.append(part);
      const mark = parent.appendChild(createElement("mark", {}, createElement("span", { hidden: true }, part)));
      mark.dataset.escape = `\\u{${part.codePointAt(0).toString(16)}}`;
    });
  }

  function appendJSON(root, text) {
    if (text.length > MAX_INDENTED_LENGTH) return appendText(root, text);
    let parent = root;
    for (const [token] of text.matchAll(JSON_TOKEN_PATTERN)) {
      if ((token === "}" || token === "]") && parent !== root) parent = parent.parentNode;
      token.split(/(?<=[^\\]\\n)/).forEach((line, index) => {
        if (index > 0) parent.append(createElement("br"));
        appendText(parent, line);
      });
      if (token === "{" || token === "[") parent = parent.appendChild(createElement("div"));
      else if (token === ",") parent.append(createElement("br"));
    }
    root.normalize();
  }

  function renderFields(fields) {
    const list = createElement("dl", { tabIndex: 0, autofocus: true });
    for (const { name, value, salted } of fields) {
      const definition = createElement("dd", { className: salted ? "salted" : "" });
      (salted ? appendJSON : appendText)(definition, value);
      list.append(createElement("dt", {}, name), definition);
    }
    return list;
  }

  // computeChallenge hashes the fields that the element list displays.
  async function computeChallenge(list, nonce, salt) {
    const parts = [];
    for (const term of list.querySelectorAll("dt")) {
      const name = term.textContent, { textContent: value, className } = term.nextElementSibling;
      parts.push(name, className === "salted" ? encodeHex(await hashNetstrings("writ digest 1", salt, name, value)) : value);
    }
    return hashNetstrings("writ statement 1", nonce, ...parts);
  }

  async function signFields(list, keys) {
    const nonce = createRandomText(), salt = createRandomText();
    const publicKey = { challenge: await computeChallenge(list, nonce, salt), allowCredentials: keys.map(describeCredential), userVerification: "required" };
    const { rawId, response } = await navigator.credentials.get({ publicKey });
    return {
      credential_id: encodeBase64(rawId), authenticator_data: encodeBase64(response.authenticatorData),
      client_data: encodeBase64(response.clientDataJSON), signature: encodeBase64(response.signature), nonce, salt,
    };
  }

  // requestSignature displays fields in a dialog, and resolves to their signature by one of keys.
  function requestSignature(fields, keys) {
    const { promise, resolve, reject } = Promise.withResolvers(), list = renderFields(fields), errorText = createElement("p", { role: "alert" });
    const signButton = createElement("button", { className: "primary" }, "Sign with a passkey"), cancelButton = createElement("button", {}, "Cancel");
    const dialog = createElement("dialog", { id: "statement" },
      createElement("h2", {}, TITLES_BY_DECISION[fields[0].value]), list, createElement("footer", {}, errorText, cancelButton, signButton));
    cancelButton.onclick = () => dialog.close();
    signButton.onclick = async () => {
      if (dialog.matches(".input-locked")) return;
      try {
        resolve(await signFields(list, keys));
        dialog.close();
      } catch (error) {
        errorText.textContent = `Not signed: ${error.message}`;
      }
    };
    dialog.onkeydown = (event) => event.stopPropagation(); // The inbox's shortcuts must not act behind the dialog.
    dialog.onclose = () => {
      dialog.remove();
      reject(new Error("Not signed, so nothing was recorded."));
    };
    document.body.appendChild(dialog).showModal();
    lockInput(dialog);
    return promise;
  }

  // signRequest returns body, the JSON text of a request to path, with a signature if the request needs one. A plan or a standing
  // approval is signed whenever the user has a passkey, because the calls that it will cover may need a signature.
  async function signRequest(path, body) {
    const [, , collection, id, verb = ""] = path.split("/"), member = MEMBERS_BY_ROUTE[`${collection}/${verb}`];
    const list = member && (await fetchList().catch(() => {})); // If the request needs a signature, its refusal says so.
    const keys = list ? listSigningKeys(list).filter((key) => key.id !== id) : [];
    if (keys.length === 0) return body;
    const { fields, required } = await callAPI("/v1/statements", `{"id":${JSON.stringify(id ?? "")},"${member}":${body}}`);
    const { decision, tenant, tool, expires } = Object.fromEntries(fields.map(({ name, value }) => [name, value]));
    const isUseful = (decision === "standing" || (decision === "approve" && tool === "writ_plan")) && tenant === keys[0].tenant && location.origin === list.origin;
    if (!required && !isUseful) return body;
    requireOrigin(list);
    const signature = JSON.stringify({ ...(await requestSignature(fields, keys)), expires });
    return `${body.slice(0, -1)}${body === "{}" ? "" : ","}"passkey":${signature}}`;
  }

  // Enrolment

  const fetchList = () => callAPI("/v1/passkeys");

  async function enrollPasskey() {
    const [list, user] = await Promise.all([fetchList(), callAPI("/v1/me")]);
    requireOrigin(list);
    const { rawId, response } = await navigator.credentials.create({ publicKey: {
      rp: { name: "writ" }, challenge: encodeText("writ passkey registration"),
      user: { id: encodeText(createRandomText()), name: user.subject, displayName: user.subject },
      pubKeyCredParams: [-7, -8, -257].map((alg) => ({ type: "public-key", alg })), // ES256, EdDSA and RS256
      authenticatorSelection: { userVerification: "required", residentKey: "preferred" },
      excludeCredentials: list.passkeys.filter((key) => !key.removed).map(describeCredential),
    } });
    const key = await callAPI("/v1/passkeys", JSON.stringify({
      credential_id: encodeBase64(rawId), client_data: encodeBase64(response.clientDataJSON), attestation_object: encodeBase64(response.attestationObject),
    }));
    acknowledgeKeys([key]);
    await reloadPage();
    if (key.issuer) await beginSignIn(key.id).catch((error) => showToast(`Enrolled, without an ID token as evidence: ${error.message}`, "warning"));
    else showToast(key.vouched_by ? "Enrolled" : "Enrolled. It can sign once another passkey has confirmed it.", key.vouched_by ? "success" : "warning");
  }

  async function beginSignIn(id) {
    const { page, pending } = await callAPI(`/v1/passkeys/${id}/sign-in`, "{}");
    sessionStorage.setItem(SIGN_IN_ITEM, JSON.stringify({ id, pending, state: new URL(page).searchParams.get("state") }));
    location.assign(page);
  }

  // takeSignIn returns the passkey sign-in to which the issuer has just responded, and hides that response from console.js.
  function takeSignIn() {
    const signIn = JSON.parse(sessionStorage.getItem(SIGN_IN_ITEM)), query = location.search.slice(1);
    if (location.pathname !== "/sign-in" || !signIn || new URLSearchParams(query).get("state") !== signIn.state) return undefined;
    sessionStorage.removeItem(SIGN_IN_ITEM);
    history.replaceState(null, "", "/passkeys");
    return { ...signIn, query };
  }

  async function finishSignIn({ id, pending, query }) {
    await callAPI(`/v1/passkeys/${id}/sign-in/finish`, JSON.stringify({ pending, query })).finally(reloadPage);
  }

  // Notices. The acknowledgements are stored in the browser, where a token that the operator created cannot change them.

  const formatKeyState = (key) => key.id + (key.removed ? " removed" : "");
  const listKnownStates = () => JSON.parse(localStorage.getItem(KNOWN_KEYS_ITEM)) ?? [];
  const acknowledgeKeys = (keys) => localStorage.setItem(KNOWN_KEYS_ITEM, JSON.stringify([...listKnownStates(), ...keys.map(formatKeyState)]));

  function showNotice(list) {
    const knownStates = listKnownStates();
    const keys = list.passkeys.filter((key) => key.removed_by !== key.subject || !knownStates.includes(key.id)).filter((key) => !knownStates.includes(formatKeyState(key)));
    if (keys.length === 0) return;
    const describeKey = (key) => `${key.id.slice(0, 8)} was ${key.removed ? "removed" : "enrolled in your name"} on ${new Date(key.removed ?? key.enrolled).toLocaleString()}`;
    const button = createElement("button", {}, "Dismiss");
    const notice = createElement("aside", { id: "passkey-notice", role: "alert" },
      createElement("p", {}, `Passkey ${keys.map(describeKey).join("; passkey ")}, outside this browser. If that was not you, tell your auditor. `, createElement("a", { href: "/passkeys" }, "Review your passkeys")), button);
    button.onclick = () => {
      acknowledgeKeys(keys);
      notice.remove();
    };
    document.body.prepend(notice);
    lockInput(document.querySelector("main")); // Everything below the notice has moved.
  }

  // moveSession signs in at origin with a one-time link, because WebAuthn does not work at 127.0.0.1.
  async function moveSession(origin) {
    const { url } = await callAPI("/v1/links", "{}");
    location.replace(`${origin}/sign-in?${new URLSearchParams({ next: location.pathname + location.search })}${new URL(url).hash}`);
  }

  async function checkKeys() {
    const list = await fetchList(), isLoopbackAddress = /^(127(\.\d+){3}|\[::1\])$/.test(location.hostname);
    const needsPasskeys = list.required || listSigningKeys(list).length > 0 || location.pathname === "/passkeys";
    if (isLoopbackAddress && needsPasskeys && getRelyingPartyID(list.origin) === "localhost") await moveSession(list.origin);
    else showNotice(list);
  }

  const showError = (error) => showToast(error.message);
  const pendingSignIn = takeSignIn(), nextPath = new URLSearchParams(location.search).get("next");
  if (location.pathname === "/sign-in" && location.hash && nextPath?.startsWith("/")) sessionStorage.setItem("next", location.origin + nextPath);

  document.addEventListener("DOMContentLoaded", () => {
    if (pendingSignIn) finishSignIn(pendingSignIn).catch(showError);
    else if (location.pathname !== "/sign-in" && localStorage.getItem(SESSION_KEY_ITEM)) checkKeys().catch(() => {}); // The page itself reports an expired session.
  });
  document.addEventListener("click", ({ target }) => {
    const { enrollPasskey: enrolls, passkeySignIn: keyID } = target.closest("button")?.dataset ?? {};
    if (enrolls !== undefined) enrollPasskey().catch(showError);
    else if (keyID) beginSignIn(keyID).catch(showError);
  });

  return { signRequest };
})();
