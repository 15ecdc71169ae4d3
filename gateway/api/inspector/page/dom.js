// Small helpers for building the page. Text enters it only as text nodes: nothing in any module parses HTML.

export const $ = (id) => document.getElementById(id);
export const number = (value) => value.toLocaleString("en");
export const count = (value, noun) => `${number(value)} ${noun}${value === 1 ? "" : "s"}`;
export const isAtEnd = (pane) => pane.scrollHeight - pane.scrollTop - pane.clientHeight < 40;
export const scrollToEnd = (pane) => (pane.scrollTop = pane.scrollHeight);

export function element(tag, className, ...children) {
  const node = document.createElement(tag);
  if (className) node.className = className;
  node.append(...children);
  return node;
}

export function linkButton(text, action = () => {}) {
  const button = Object.assign(element("button", "link", text), { type: "button" });
  onClick(button, action);
  return button;
}

/** A double click counts once. */
export function onClick(button, action) {
  button.onclick = (event) => event.detail > 1 || action();
}

export function onSubmit(form, action) {
  form.onsubmit = (event) => {
    event.preventDefault();
    action();
  };
}

export function onEnter(editor, action) {
  editor.onkeydown = (event) => {
    if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
    event.preventDefault();
    action();
  };
}
