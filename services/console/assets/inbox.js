// The live inbox. Cards move only on a user action: a completed card keeps its position and height, and new cards are appended.
// This script is loaded before console.js, and uses its helpers.
"use strict";

// PROGRESS_INTERVAL_MS is the time between two requests for the progress of completed cards.
const PROGRESS_INTERVAL_MS = 1000;
// MAX_PROGRESS_IDS is the number of operations that one such request may name.
const MAX_PROGRESS_IDS = 100;
// A call that awaits further approvers is still in the inbox, so its card is not cleared.
const CLEARABLE_SELECTOR = '#cards > .completed:is(.stale, :not([data-state="awaiting_approval"]))';

function mergeInbox(main, newMain) {
  const newCardsByDecision = new Map(selectAll("#cards > .card", newMain).map((card) => [card.dataset.decisionId, card]));
  for (const card of selectAll("#cards > .card", main)) {
    const updatedCard = newCardsByDecision.get(card.dataset.decisionId), { nextCursor } = newMain.dataset;
    newCardsByDecision.delete(card.dataset.decisionId);
    if (card.matches('[aria-busy="true"]')) continue;
    if (updatedCard) updateCard(card, updatedCard);
    else if (!nextCursor || card.dataset.op <= nextCursor) {
      card.classList.add("stale");
      if (!card.matches(".completed")) completeCard(card, $(`[data-op="${card.dataset.op}"]`, newMain) ? "Replaced by a later card" : "No longer waiting");
    }
  }
  if (document.hidden && !document.activeElement.matches(FIELD_SELECTOR)) clearCompletedCards();
  for (const card of newCardsByDecision.values()) lockInput($("#cards").appendChild(card));
  for (const selector of ["#total", "#inbox-empty", "#withheld", "#pager"]) replaceChangedContent($(selector, main), $(selector, newMain));
  main.dataset.version = newMain.dataset.version;
  setTitleCount(newMain.dataset.total);
}

// updateCard applies updatedCard, the server's current version of the same decision, to card.
function updateCard(card, updatedCard) {
  const hadVoted = "voted" in card.dataset, hasVoted = "voted" in updatedCard.dataset;
  if (!hasVoted && (hadVoted || card.matches(".completed"))) { // The user's vote was withdrawn or became void.
    const hadFocus = card.contains(document.activeElement), isTyping = document.activeElement.matches(FIELD_SELECTOR);
    if (hadFocus && isTyping) return; // Further letters would be shortcuts.
    card.replaceWith(updatedCard);
    if (hadFocus) updatedCard.focus({ preventScroll: true });
    lockInput($("main"));
  } else if (card.matches(".completed")) card.classList.remove("stale");
  else if (hasVoted && !hadVoted) completeCard(card, "Approved");
  else updateLiveParts(card, updatedCard);
}

// completeCard disables card, and shows label and the live progress of operation in its footer.
function completeCard(card, label, operation = { id: card.dataset.op, state: card.dataset.state }) {
  card.style.minHeight = `${card.getBoundingClientRect().height}px`;
  // Leave the focus in a field, so that further typing does not trigger shortcuts.
  const focused = document.activeElement;
  if (card.contains(focused) && !focused.matches(FIELD_SELECTOR)) card.focus({ preventScroll: true });
  card.classList.add("completed");
  for (const button of selectAll("button", card)) button.disabled = true;
  for (const field of selectAll(FIELD_SELECTOR, card)) field.readOnly = true;
  $(".follow-up", card).replaceChildren();
  $(".status", card).textContent = label;
  card.dataset.state = operation.state;
  card.tracking = { id: operation.id, label };
  scheduleProgressRefresh(0);
}

let progressTimer, progressRequest;

function scheduleProgressRefresh(delayMs) {
  clearTimeout(progressTimer);
  progressTimer = setTimeout(refreshProgress, delayMs);
}

// refreshProgress updates the completed cards whose operations have not ended, with one request, and repeats until all have.
async function refreshProgress() {
  const cards = selectAll("#cards > .completed").filter((card) => card.tracking).slice(-MAX_PROGRESS_IDS);
  if (!cards.length) return;
  const trackings = cards.map((card) => card.tracking);
  progressRequest?.abort();
  const url = `/progress?ids=${trackings.map(({ id }) => id)}`;
  const { status, response } = await fetchPage(url, (progressRequest = new XMLHttpRequest())).catch(() => ({}));
  for (const [index, card] of cards.entries()) {
    const progress = status === 200 && card.tracking === trackings[index] && $(`[data-progress="${card.tracking.id}"]`, response);
    if (progress) showProgress(card, progress.cloneNode(true));
  }
  scheduleProgressRefresh(document.hidden ? 5000 : PROGRESS_INTERVAL_MS);
}

function showProgress(card, progress) {
  const status = $(".status", card), text = `${card.tracking.label} · ${$(".status", progress).textContent}`;
  if (status.textContent !== text) status.textContent = status.title = text;
  status.className = $(".status", progress).className;
  card.dataset.state = progress.dataset.state;
  if (replaceChangedContent($(".follow-up", card), $(".follow-up", progress))) lockInput($(".follow-up", card));
  if ("ended" in progress.dataset) card.tracking = undefined;
}

// clearCompletedCards removes the completed cards. The reader's position stays, and if the selected card is removed, the next one
// takes over its selection and position.
function clearCompletedCards() {
  const clearedCards = selectAll(CLEARABLE_SELECTOR);
  if (!clearedCards.length) return;
  const position = capturePosition();
  for (const card of clearedCards) card.remove();
  restorePosition(position);
  lockInput($("main"));
}
