// The form that edits a call's arguments. Each value has its own field, and the JSON text is assembled from the fields and the original
// text between them, so that numbers and unchanged values keep their exact form.
// This script is loaded before console.js, and uses its helpers.
"use strict";

// loadEditor fills form with the fields for its call, unless it has them already.
async function loadEditor(form) {
  if (form.elements.args) return;
  form.editorRequest?.abort();
  try {
    const { response } = await fetchPage(form.dataset.editor, (form.editorRequest = new XMLHttpRequest()));
    if (form.closest(".completed")) return;
    const hadFocus = form.contains(document.activeElement);
    form.replaceChildren(...$("main", response).childNodes);
    for (const field of selectAll("[data-json]", form)) {
      field.value = "text" in field.dataset ? JSON.parse(field.dataset.json) : field.dataset.json;
      field.initialValue = field.value; // The browser has normalized the line breaks.
    }
    if (form.elements.args) assembleArguments(form);
    if (hadFocus) selectAll(FIELD_SELECTOR, form).find((field) => field.checkVisibility())?.focus({ preventScroll: true });
    if (hadFocus) scrollToPanel(form);
    lockInput($("main")); // everything below the form has moved
  } catch (error) {
    if (error.type !== "abort") form.textContent = "writ did not respond. Close the form and open it again.";
  }
}

// encodeField returns the JSON text of the value in field.
function encodeField(field) {
  const { value, initialValue, dataset } = field;
  if (value === initialValue) return dataset.json;
  return "text" in dataset ? JSON.stringify("crlf" in dataset ? value.replaceAll("\n", "\r\n") : value) : value;
}

function assembleArguments(form) {
  const { args } = form.elements;
  args.value = selectAll("[data-json]", form).map((field) => field.dataset.prefix + encodeField(field)).join("") + args.dataset.suffix;
}

// validateJSON marks field as invalid unless text is one JSON value.
function validateJSON(field, text) {
  try {
    JSON.parse(text);
    field.setCustomValidity("");
  } catch (error) {
    field.setCustomValidity(`Enter a JSON value, such as 25, true or "text". ${error.message}`);
  }
}

// showJSONEditor replaces the fields of form with the JSON text, in which members can be added and removed.
function showJSONEditor(form) {
  for (const element of selectAll(".editor-fields, [data-edit-json]", form)) element.remove();
  const { args } = form.elements;
  args.closest("label").hidden = false;
  validateJSON(args, args.value);
  args.focus();
  lockInput($("main"));
}

document.addEventListener("input", ({ target }) => {
  if (target.matches('[data-editor] [name="args"]')) validateJSON(target, target.value);
  if (!target.matches("[data-json]")) return;
  validateJSON(target, encodeField(target));
  assembleArguments(target.form);
});

document.addEventListener("click", ({ target }) => {
  if (target.matches("[data-edit-json]")) showJSONEditor(target.form);
});
