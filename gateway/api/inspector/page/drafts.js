// Keeps what was typed through a reload, in this tab's session storage. The API key never comes here.

// Browsers give a page about 5 MB, and none if the user blocks site data.
const unsaved = new Set();
addEventListener("beforeunload", (event) => unsaved.size && event.preventDefault());

// Several gateways may share an origin behind a proxy.
const storageKey = (name) => `${location.pathname} ${name}`;

export function loadDraft(name) {
  try {
    return JSON.parse(sessionStorage.getItem(storageKey(name)));
  } catch {
    return null;
  }
}

export function saveDraft(name, value) {
  unsaved.delete(name);
  try {
    // An older text must not come back in place of one that did not fit.
    sessionStorage.removeItem(storageKey(name));
    sessionStorage.setItem(storageKey(name), JSON.stringify(value));
  } catch {
    if (value.length) unsaved.add(name);
  }
}

export function keepDraftOf(control) {
  control.value = loadDraft(control.id) ?? control.value;
  control.addEventListener("input", () => saveDraft(control.id, control.value));
}
