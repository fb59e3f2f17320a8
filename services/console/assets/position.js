// Keeps the reader's scroll position and selection when a page's content is replaced, or is loaded again after Back.
// This script is loaded before console.js, and uses its helpers.
"use strict";

const ITEM_SELECTOR = "[data-op], [data-grant]";
const getItemID = (item) => item?.dataset.op ?? item?.dataset.grant;

// capturePosition returns the selected item, and the anchor: the selected item if it is in the viewport, or else the first that is.
function capturePosition() {
  const selected = document.activeElement.closest(ITEM_SELECTOR);
  const isInViewport = (item) => item && item.getBoundingClientRect().bottom > 0 && item.getBoundingClientRect().top < innerHeight;
  const anchor = scrollY > 0 ? [selected, ...selectAll(ITEM_SELECTOR)].find(isInViewport) : undefined, graph = $(".graph");
  return {
    scrollY, selectedID: getItemID(selected), anchorID: getItemID(anchor), anchorTop: anchor?.getBoundingClientRect().top,
    graphOffsets: graph && [graph.scrollLeft, graph.scrollTop],
  };
}

// findItem returns the item with id. For a card that has left the inbox, it returns the next card, or else the last.
function findItem(id) {
  if (!id) return undefined;
  const cards = selectAll("#cards > .card");
  return selectAll(ITEM_SELECTOR).findLast((item) => getItemID(item) === id) ?? cards.find((card) => card.dataset.op > id) ?? cards.at(-1);
}

function restorePosition(position) {
  const anchor = findItem(position.anchorID), selected = findItem(position.selectedID);
  if (anchor) scrollBy(0, anchor.getBoundingClientRect().top - (getItemID(anchor) === position.anchorID ? position.anchorTop : Math.max(position.anchorTop, 0)));
  else scrollTo(0, position.scrollY);
  if (selected && !selected.contains(document.activeElement)) selected.focus({ preventScroll: true });
  if (position.graphOffsets) $(".graph")?.scrollTo(...position.graphOffsets);
}

// revealPlanFailure scrolls a plan's graph to its first failed step, or else to the first that has not ended.
function revealPlanFailure() {
  const graph = $(".graph"), node = $(".graph .error") ?? $(".graph .warning");
  if (!node) return;
  const nodeBox = node.getBoundingClientRect(), graphBox = graph.getBoundingClientRect();
  graph.scrollBy(nodeBox.left - graphBox.left - (graphBox.width - nodeBox.width) / 2, nodeBox.top - graphBox.top - (graphBox.height - nodeBox.height) / 2);
}

// The browser cannot restore the position itself, because a page's content arrives after its load.
history.scrollRestoration = "manual";
addEventListener("pagehide", () => sessionStorage.setItem(`position ${location.href}`, JSON.stringify(capturePosition())));

function restoreSavedPosition() {
  const saved = sessionStorage.getItem(`position ${location.href}`);
  if (saved && performance.getEntriesByType("navigation")[0].type !== "navigate") restorePosition(JSON.parse(saved));
  else revealPlanFailure();
}
