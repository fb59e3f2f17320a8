// Connects a user's own account at an upstream. It uses the helpers of console.js.
"use strict";

document.addEventListener("click", async ({ target }) => {
  const button = target.closest("button[data-connect]");
  if (!button || button.isSubmitting) return;
  button.isSubmitting = true;
  try {
    location.assign((await callAPI(button.dataset.connect, "{}")).url);
  } catch (error) {
    showToast(error.message);
  } finally {
    button.isSubmitting = false;
  }
});

// finishAccountConnection sends the issuer's response under the session of the signed-in user, who must have begun the flow.
async function finishAccountConnection(upstream) {
  const query = location.search.slice(1), name = encodeURIComponent(upstream);
  history.replaceState(null, "", "/accounts"); // The authorization code must not stay in the history.
  try {
    await callAPI(`/v1/accounts/${name}/finish`, JSON.stringify({ query }));
    location.replace(`/accounts?upstream=${name}`);
  } catch (error) {
    $("h1").textContent = "The account was not connected";
    Object.assign($("#account-error"), { textContent: error.message, hidden: false });
  }
}

if ("accountCallback" in $("main").dataset) finishAccountConnection($("main").dataset.accountCallback);
