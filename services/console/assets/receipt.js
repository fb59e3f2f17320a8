"use strict";

// Saves an operation's receipt. A link cannot do that, because the request needs the session key in a header.
async function downloadReceipt(opID) {
  const response = await fetch(`/v1/audit/operations/${encodeURIComponent(opID)}/receipt`, { headers: { "Writ-Session-Key": getSessionKey() } });
  if (!response.ok) throw new Error((await response.json()).detail);
  const link = Object.assign(document.createElement("a"), { href: URL.createObjectURL(await response.blob()), download: `${opID}.receipt` });
  link.click();
  URL.revokeObjectURL(link.href);
}

document.addEventListener("click", async (event) => {
  const button = event.target.closest("button[data-receipt]");
  if (!button) return;
  button.disabled = true;
  await downloadReceipt(button.dataset.receipt).catch((error) => showToast(`No receipt was saved: ${error.message}`));
  button.disabled = false;
});
