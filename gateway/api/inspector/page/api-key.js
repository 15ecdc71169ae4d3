// The API key and the form that asks for it. The key lives in this module's memory only.

import { $, onSubmit } from "./dom.js";

let key = "";

export function authorization() {
  // A header is bytes, and fetch takes one character for each.
  return key ? { authorization: `Bearer ${String.fromCharCode(...new TextEncoder().encode(key))}` } : {};
}

export function askForKey() {
  openForm(key ? "The gateway refused that key." : "This gateway needs a key. The page forgets it when you leave.");
}

export function setUpKeyForm(onNewKey) {
  onSubmit($("key-form"), () => {
    key = $("key").value.trim();
    closeForm();
    onNewKey();
  });
  $("key").oninput = explainKey;
  $("open-key-form").onclick = () => openForm();
  $("cancel-key").onclick = closeForm;
  $("key-form").onkeydown = (event) => {
    if (event.key !== "Escape") return;
    // Elsewhere, Escape stops the turn.
    event.stopPropagation();
    closeForm();
  };
}

function explainKey() {
  $("key-note").textContent = "The page forgets the key when you leave.";
}

function openForm(reason) {
  $("key-form").hidden = $("open-key-form").hidden = false;
  if (reason) $("key-note").textContent = reason;
  else explainKey();
  $("key").focus();
}

function closeForm() {
  $("key").value = "";
  $("key-form").hidden = true;
  $("message").focus();
}
