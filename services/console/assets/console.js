// The server renders every page. This script attaches the session key to requests, submits
// buttons and forms to /v1, and refreshes pages. It never converts strings to markup.
"use strict";

const SESSION_KEY_ITEM = "writ-session-key";
const DESTINATION_ITEM = "writ-destination", DESTINATION_TTL_MS = 15 * 60_000;
// INPUT_LOCK_MS is how long a control that has just appeared or moved ignores input.
const INPUT_LOCK_MS = 600;
// SHORTCUT_DELAY_MS is how long a shortcut waits for another letter, which would mean that the user is typing a word.
const SHORTCUT_DELAY_MS = 300;
// TYPING_TIMEOUT_MS is the idle time after typed text before letters act as shortcuts again.
const TYPING_TIMEOUT_MS = 1500;
const FIELD_SELECTOR = "input, select, textarea";
const $ = (selector, root = document) => root.querySelector(selector);
const selectAll = (selector, root = document) => [...root.querySelectorAll(selector)];
const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms));
const getSessionKey = () => localStorage.getItem(SESSION_KEY_ITEM) ?? "none";

// Requests

let pollRequest;

function fetchPage(url, request = (pollRequest = new XMLHttpRequest())) {
  return new Promise((resolve, reject) => {
    request.open("GET", url);
    request.responseType = "document";
    request.setRequestHeader("Writ-Session-Key", getSessionKey());
    request.onload = () => (request.response && $("main", request.response) ? resolve(request) : reject(new Error("the response is not a console page")));
    request.onerror = request.onabort = reject;
    request.send();
  });
}

async function callAPI(path, body) {
  const headers = { "Writ-Session-Key": getSessionKey(), "Content-Type": "application/json" };
  const response = await fetch(path, { method: body ? "POST" : "GET", headers, body }).catch(() => {
    throw new Error("writ did not respond, and may have recorded the request. Reload the page to check.");
  });
  const result = await response.json().catch(() => ({ detail: `writ responded with HTTP ${response.status}.` }));
  if (!response.ok) throw new Error(result.detail);
  return result;
}

// buildRequestBody concatenates JSON text, because a JavaScript number could lose digits.
function buildRequestBody(source) {
  const isSet = (field) => field.name && field.value !== "" && (field.type !== "checkbox" || field.checked);
  const fields = [...(source.elements ?? [source])].filter(isSet);
  const members = [...Map.groupBy(fields, (field) => field.name).values()].map((group) => {
    const [field] = group, list = group.flatMap(({ value }) => value.split(/[\s,]+/)).filter(Boolean);
    let value = JSON.stringify("list" in field.dataset ? list : field.value);
    if ("raw" in field.dataset) JSON.parse((value = field.value));
    return `${JSON.stringify(field.name)}:${value}`;
  });
  return source.dataset.parentMember ? `{"${source.dataset.parentMember}":{${members}}}` : `{${members}}`;
}

// Pages

function lockInput(element) {
  element.classList.add("input-locked");
  clearTimeout(element.inputLockTimer);
  element.inputLockTimer = setTimeout(() => element.classList.remove("input-locked"), INPUT_LOCK_MS);
}

function showToast(text, tone = "error") {
  const element = Object.assign($("#toast"), { textContent: text, className: tone, hidden: false });
  clearTimeout(element.timer);
  element.timer = setTimeout(() => (element.hidden = true), tone === "success" ? 5000 : 15000);
}

function showPage(page) {
  document.title = page.title;
  $(".site-header").replaceWith($(".site-header", page));
  $("#page-notice").replaceWith($("#page-notice", page));
  const position = capturePosition();
  // Preserve the user's input in these forms.
  for (const form of selectAll("form[data-preserve]")) $(`#${form.id}`, page)?.replaceWith(form);
  $("main").replaceWith($("main", page));
  restorePosition(position);
  initializePage();
}

function initializePage() {
  const correctedURL = $("#page-notice [data-url]")?.dataset.url;
  if (correctedURL) history.replaceState(null, "", correctedURL);
  if ("signIn" in $("main").dataset) saveDestination();
  lockInput($("main"));
  setTitleCount($("main").dataset.total);
}

// replaceChangedContent moves the children of newElement into element, unless they differ only in relative times. It reports whether it did.
function replaceChangedContent(element, newElement) {
  const [html, newHTML] = [element, newElement].map(({ innerHTML }) => innerHTML.replaceAll(/(data-relative="">)[^<]*/g, "$1"));
  if (html !== newHTML) element.replaceChildren(...newElement.childNodes);
  return html !== newHTML;
}

// updateLiveParts updates each element in root that has data-live from the one with that name in newRoot. Forms keep their input.
function updateLiveParts(root, newRoot) {
  const height = root.offsetHeight;
  for (const part of selectAll("[data-live]", root)) replaceChangedContent(part, $(`[data-live="${part.dataset.live}"]`, newRoot) ?? part.cloneNode());
  if (root.offsetHeight !== height) lockInput($("main"));
}

function setTitleCount(total) {
  document.title = (total > 0 ? `(${total}) ` : "") + document.title.replace(/^\(\d+\) /, "");
}

async function reloadPage() {
  pollRequest?.abort();
  const { response, responseURL } = await fetchPage(location.href, new XMLHttpRequest());
  if (new URL(responseURL).pathname !== location.pathname) history.replaceState(null, "", responseURL);
  showPage(response);
}

// restartPoll discards the response that refreshLoop awaits, which may predate an action, and makes its next request return at once.
function restartPoll() {
  $("main").dataset.version = "";
  pollRequest?.abort();
}

// refreshLoop long-polls the inbox, and polls any other page that has data-refresh-interval.
async function refreshLoop() {
  for (;;) {
    const main = $("main"), isInbox = "inbox" in main.dataset, isOffline = document.body.matches(".offline");
    // A hidden tab must not long-poll, because a browser allows only six connections per host.
    await sleep(document.hidden ? 5000 : isOffline ? 1000 : isInbox ? 100 : (main.dataset.refreshInterval ?? 1000));
    if (main !== $("main") || (!isInbox && !isOffline && (!main.dataset.refreshInterval || document.hidden))) continue;
    const url = new URL(location.href);
    // After a failure, a long poll would leave the warning in place until its timeout.
    if (isInbox && !document.hidden && !isOffline) url.searchParams.set("seen", main.dataset.version);
    try {
      const { status, response: page } = await fetchPage(url);
      const newMain = $("main", page), isEditing = $('[data-panel]:not([hidden]), form:focus-within, .confirming, [aria-busy="true"]', main) || !getSelection().isCollapsed;
      document.body.classList.toggle("offline", status >= 500);
      if (main !== $("main") || status >= 500) continue;
      if (status === 401 || "shell" in main.dataset) showPage(page);
      else if (status !== 200) await sleep(2000);
      else if (isInbox) mergeInbox(main, newMain);
      else if (newMain.dataset.version && newMain.dataset.version === main.dataset.version) continue;
      else if (isEditing) updateLiveParts(main, newMain);
      else showPage(page);
    } catch (error) {
      if (error.type !== "abort") document.body.classList.add("offline");
    }
  }
}

// Actions

// describePause states the full scope of a pause, including the wildcard meaning of empty fields.
function describePause({ actor, subject, tool, tenant, effects_only: effectsOnly }) {
  const describeFilter = ({ value }, kind) => (value ? `${kind} ${JSON.stringify(value)}` : `EVERY ${kind}`);
  const calls = effectsOnly.value === "true" ? "effects" : "all calls";
  return `Pause ${calls} of ${describeFilter(tool, "tool")}, by ${describeFilter(actor, "agent")}, for ${describeFilter(subject, "subject")}, in ${describeFilter(tenant, "tenant")}?`;
}

// requestConfirmation replaces the label of button with a confirmation prompt, until button loses the focus or its form changes.
function requestConfirmation(button) {
  const label = button.textContent, listeners = new AbortController();
  button.textContent = button.form?.id === "pause" ? describePause(button.form.elements) : button.dataset.confirm;
  button.classList.add("confirming");
  button.cancelConfirmation = () => {
    listeners.abort();
    button.textContent = label;
    button.classList.remove("confirming");
  };
  button.addEventListener("blur", button.cancelConfirmation, { signal: listeners.signal });
  button.form?.addEventListener("input", button.cancelConfirmation, { signal: listeners.signal });
  lockInput(button);
  button.focus();
}

async function submitAction(source, button) {
  const { post, successMessage } = source.dataset, card = source.closest("#cards > .card");
  if (card?.matches(".completed") && !source.closest(".follow-up")) return;
  if ("confirm" in button.dataset && !button.matches(".confirming")) return requestConfirmation(button);
  // A card accepts one action at a time.
  const busyElements = [button, source.closest("[data-op]") ?? source];
  if (busyElements.some((element) => element.ariaBusy === "true")) return;
  for (const element of busyElements) element.ariaBusy = "true";
  try {
    const result = await callAPI(post, await passkeys.signRequest(post, buildRequestBody(source)));
    $("#toast").hidden = true;
    if (result.redirect_to) {
      sessionStorage.removeItem("next");
      return location.assign(result.redirect_to);
    }
    if (card) {
      if (card.contains(document.activeElement)) card.focus({ preventScroll: true });
      return completeCard(card, successMessage, result);
    }
    source.reset?.();
    if ($("[data-op]") && result.id !== $("[data-op]").dataset.op) return location.assign(`/operations/${result.id}`);
    await reloadPage();
    if (result.in_flight_total) showToast(`Revoked. ${result.in_flight_total} had already started, and are not stopped: ${result.in_flight.slice(0, 5).map((operation) => operation.id).join(", ")}`);
    else if (result.warning) showToast(`Recorded, but ${result.warning}`, "warning");
    else if (successMessage) showToast(successMessage, "success");
  } catch (error) {
    showToast(error.message || "writ did not respond.");
  } finally {
    for (const element of busyElements) element.ariaBusy = null;
    if (card) restartPoll();
    button.cancelConfirmation?.();
  }
}

// refreshCoveredCalls lists in form, a standing approval form, the other waiting calls that the approval could release.
async function refreshCoveredCalls(form) {
  const list = $("[data-covered]", form), { tools, when } = form.elements;
  form.previewRequest?.abort();
  const url = `${list.dataset.covered}?${new URLSearchParams({ tools: tools.value, when: when.value })}`;
  // On failure, such as an incomplete condition, the list stays unchanged. Only checked calls are released.
  const { status, response } = await fetchPage(url, (form.previewRequest = new XMLHttpRequest())).catch(() => ({}));
  if (status !== 200 || $("main", response).innerHTML === (list.sourceHTML ?? "")) return;
  const newMain = $("main", response), checked = new Set(selectAll(":checked", list).map((element) => element.value));
  list.sourceHTML = newMain.innerHTML;
  list.replaceChildren(...newMain.childNodes);
  for (const element of selectAll("input", list)) element.checked = checked.has(element.value);
  lockInput($("main")); // everything below the list has moved
}

document.addEventListener("input", ({ target }) => {
  if (target.matches('[data-panel="allow"] :is([name="tools"], [name="when"])')) refreshCoveredCalls(target.form);
});

// scrollToPanel shows all of panel, or its start if it is taller than the viewport.
function scrollToPanel(panel) {
  panel.scrollIntoView({ block: panel.offsetHeight > innerHeight - 68 ? "start" : "nearest" });
}

function togglePanel(card, name) {
  for (const panel of selectAll("[data-panel]", card)) panel.hidden = panel.dataset.panel !== name || !panel.hidden;
  const panel = $("[data-panel]:not([hidden])", card);
  (panel ? (selectAll(FIELD_SELECTOR, panel).find((field) => field.checkVisibility()) ?? panel) : card).focus({ preventScroll: true });
  if (panel?.dataset.editor) loadEditor(panel);
  if (panel?.dataset.panel === "allow") refreshCoveredCalls(panel);
  if (panel) scrollToPanel(panel);
  // The next card may have moved up under the pointer.
  else if (card.nextElementSibling?.matches(".card")) lockInput($("main"));
}

document.addEventListener("click", async (event) => {
  const button = event.target.closest("button");
  if (!button) return;
  const { post, open, issuer } = button.dataset;
  if (button.closest(".input-locked") && (post || button.form?.dataset.post)) event.preventDefault();
  else if (post) submitAction(button, button);
  else if (open) togglePanel(button.closest(".card"), open);
  else if (issuer) runSignInStep(() => beginSignIn(issuer));
  else if ("clear" in button.dataset) clearCompletedCards();
  else if ("signOut" in button.dataset) {
    await callAPI("/session/end", "{}").catch(() => {});
    localStorage.removeItem(SESSION_KEY_ITEM);
    location.assign("/sign-in");
  }
});

document.addEventListener("submit", (event) => {
  if (!event.target.dataset.post) return;
  event.preventDefault();
  submitAction(event.target, event.submitter ?? $("button", event.target));
});

// Keyboard shortcuts. A shortcut acts only on a visible card that the user selected. No card is selected automatically.

let typingUntil = 0, pendingShortcut;

// isInView reports whether at least 90% of element is in the viewport, or a taller element fills half of the viewport.
function isInView(element) {
  const { top, bottom, height } = element.getBoundingClientRect();
  const visibleHeight = Math.min(bottom, innerHeight) - Math.max(top, 0);
  return visibleHeight >= (height > innerHeight * 0.9 ? innerHeight * 0.5 : height * 0.9);
}

function scrollToCard(card) {
  card.scrollIntoView({ block: card.offsetHeight > innerHeight ? "start" : "nearest" });
}

// requireInView reports whether card is in view. If not, it scrolls to card and shows a warning.
function requireInView(card) {
  if (isInView(card)) return true;
  scrollToCard(card);
  lockInput($("main"));
  showToast("That call was out of view, so the shortcut was ignored. Read the call, then press the key again.", "warning");
  return false;
}

// flushPendingShortcut executes or discards the shortcut that is waiting for SHORTCUT_DELAY_MS.
function flushPendingShortcut(shouldSend) {
  if (!pendingShortcut) return;
  const { control, card, timer } = pendingShortcut;
  pendingShortcut = undefined;
  clearTimeout(timer);
  if (shouldSend && control.isConnected && requireInView(card)) control.click();
}

function runShortcut(card, key) {
  const control = $(`[data-key="${key}"]:not(:disabled)`, card);
  if (!control || getComputedStyle(control).visibility !== "visible") return;
  if (!control.dataset.post) return control.click();
  // While a form is open, a letter is probably intended for one of its fields.
  if ($("[data-panel]:not([hidden])", card) || !requireInView(card) || control.closest(".input-locked")) return;
  pendingShortcut = { key, control, card, timer: setTimeout(flushPendingShortcut, SHORTCUT_DELAY_MS, true) };
}

document.addEventListener("keydown", (event) => {
  const { key, target } = event, card = target.closest("[data-op]"), step = { j: 1, k: -1 }[key];
  if (key === "Enter" || key === " ") {
    // These keys activate the focused button. Key repeat would also accept its confirmation prompt.
    const activatesButton = target.matches("button") || (key === "Enter" && target.matches("input, select"));
    if (activatesButton && (event.repeat || !isInView(target))) {
      target.scrollIntoView({ block: "nearest" });
      lockInput($("main"));
      return event.preventDefault();
    }
  }
  if (key === "Escape" || key === "Backspace") flushPendingShortcut(false);
  if (key === "Escape" || (key === "Enter" && target.matches("input"))) typingUntil = 0;
  if (key === "Escape" && card) return togglePanel(card, "");
  if (event.ctrlKey || event.metaKey || event.altKey || key?.length !== 1 || key === pendingShortcut?.key) return;
  const isTyping = target.matches(FIELD_SELECTOR) || event.timeStamp < typingUntil || !"jkcadmewrou ".includes(key) || (pendingShortcut && !step);
  flushPendingShortcut(!isTyping);
  if (isTyping) {
    typingUntil = event.timeStamp + TYPING_TIMEOUT_MS;
    if (key === " " && target.matches("button")) event.preventDefault();
  } else if (step) {
    const cards = selectAll("[data-op]").filter((candidate) => candidate === card || !candidate.matches(".completed") || $(".follow-up button", candidate));
    // Without a selection, start at the first card that is not above the viewport.
    const next = card ? cards[cards.indexOf(card) + step] : (cards.find((candidate) => candidate.getBoundingClientRect().top >= 0) ?? cards.at(-1));
    next?.focus({ preventScroll: true });
    if (next) scrollToCard(next);
  } else if (key === "c") {
    clearCompletedCards();
  } else if (card && !event.repeat && key !== " ") {
    event.preventDefault();
    runShortcut(card, key);
  }
});

// Sign-in

async function runSignInStep(step) {
  try {
    await step();
  } catch (error) {
    Object.assign($("#sign-in-error"), { textContent: error.message, hidden: false });
  }
}

// saveDestination remembers the operation that a signed-out user has opened. The sign-in link may be opened in another tab, and a
// sign-in may need several attempts.
function saveDestination() {
  if (location.pathname.startsWith("/operations/")) localStorage.setItem(DESTINATION_ITEM, JSON.stringify({ url: location.href, expires: Date.now() + DESTINATION_TTL_MS }));
}

// takeDestination returns and forgets the URL that saveDestination stored, unless it has expired.
function takeDestination() {
  const destination = JSON.parse(localStorage.getItem(DESTINATION_ITEM));
  localStorage.removeItem(DESTINATION_ITEM);
  return destination?.expires > Date.now() ? destination.url : undefined;
}

async function beginSignIn(issuer) {
  const { page, pending } = await callAPI("/session/begin", JSON.stringify({ issuer }));
  sessionStorage.setItem("pending", pending);
  if (location.pathname !== "/sign-in") sessionStorage.setItem("next", location.href);
  location.assign(page);
}

async function finishSignIn() {
  const link = location.hash.slice(1), query = location.search.slice(1), { pending = "", next } = sessionStorage;
  if (location.pathname !== "/sign-in" || !(link || query)) return;
  history.replaceState(null, "", "/sign-in");
  sessionStorage.clear();
  const { key } = await (link ? callAPI("/session/link", JSON.stringify({ link })) : callAPI("/session/finish", JSON.stringify({ pending, query })));
  localStorage.setItem(SESSION_KEY_ITEM, key);
  const destination = takeDestination();
  location.replace(next ?? destination ?? "/");
}

function updateRelativeTimes() {
  for (const time of selectAll("time[data-relative]")) {
    const seconds = (Date.parse(time.dateTime) - Date.now()) / 1000, magnitude = Math.abs(seconds);
    const [unit, unitSeconds] = magnitude < 90 ? ["s", 1] : magnitude < 5400 ? ["m", 60] : magnitude < 172800 ? ["h", 3600] : ["d", 86400];
    const duration = Math.round(magnitude / unitSeconds) + unit;
    time.textContent = seconds > 0 ? `in ${duration}` : `${duration} ago`;
  }
}

addEventListener("hashchange", () => runSignInStep(finishSignIn));
addEventListener("storage", (event) => event.key === SESSION_KEY_ITEM && (location.pathname === "/sign-in" ? location.replace("/") : location.reload()));
document.addEventListener("visibilitychange", () => (document.hidden ? "inbox" in $("main").dataset && pollRequest?.abort() : lockInput($("main"))));
// A page from the back-forward cache shows the state at which it was left.
addEventListener("pageshow", ({ persisted }) => persisted && ("inbox" in $("main").dataset ? restartPoll() : location.reload()));
setInterval(updateRelativeTimes, 5000);

(async () => {
  // A sign-in link that is opened in this tab returns to the consent page.
  if (location.pathname === "/hosts/consent") sessionStorage.setItem("next", location.href);
  await runSignInStep(finishSignIn);
  initializePage();
  // If this fails, refreshLoop retries.
  if ("shell" in $("main").dataset) await reloadPage().catch(() => document.body.classList.add("offline"));
  restoreSavedPosition();
  refreshLoop();
})();
