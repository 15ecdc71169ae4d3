// Reads typed JSON. JSON.parse alone won't do: each browser words its errors differently, often with no place,
// and a value that it has read comes out again with its properties reordered and its numbers rounded.

const MAX_DEPTH = 500;
const SPACE = /[ \t\n\r]*/y;
const LITERAL = /(?:true|false|null|-?(?:0|[1-9]\d*)(?:\.\d+)?(?:[eE][+-]?\d+)?)(?![\w.])/y;
const PLAIN_CHARACTERS = /[^"\\\x00-\x1f]*/y;
const ESCAPE = /\\(?:["\\/bfnrt]|u[\da-fA-F]{4})/y;
const WORD = /[\w.+-]{1,30}|[^]/uy;

/** A mistake in JSON. `index` is its place in the text. */
export class JsonError extends Error {
  constructor(text, index, reason) {
    const lines = text.slice(0, index).split("\n");
    super(`Line ${lines.length}, column ${[...lines.at(-1)].length + 1}: ${reason}.`);
    this.index = index;
  }
}

/** Gives the `value`, and its `source` as typed. For an object, `members` maps each name to its value's source. */
export function parseJson(text) {
  const members = new Scanner(text).scan();
  return { value: JSON.parse(text), source: text.trim(), members };
}

/** The JSON of an object, from a map of each name to its value's source. */
export function objectSource(members) {
  const lines = [...members].map(([name, source]) => `${JSON.stringify(name)}: ${source}`);
  return `{\n  ${lines.join(",\n").replaceAll("\n", "\n  ")}\n}`;
}

/** Walks the grammar of RFC 8259, and throws at the first mistake. */
class Scanner {
  #text;
  #at = 0;
  #members = new Map();

  constructor(text) {
    this.#text = text;
  }

  scan() {
    this.#value(0);
    if (this.#peek()) this.#expected("the end of the text");
    return this.#members;
  }

  #value(depth) {
    const first = this.#peek();
    if (depth > MAX_DEPTH) this.#fail(`this is nested more than ${MAX_DEPTH} deep`);
    if (first === "{") this.#items("}", () => this.#member(depth));
    else if (first === "[") this.#items("]", () => this.#value(depth + 1));
    else if (first === '"') this.#string();
    else if (!this.#match(LITERAL)) this.#expected("a value");
  }

  #items(closer, readItem) {
    const opener = this.#at++;
    while (this.#peek() !== closer) {
      if (!this.#peek()) this.#fail(`this ${this.#text[opener]} is never closed`, opener);
      readItem();
      const next = this.#peek();
      if (next === ",") {
        const comma = this.#at++;
        if (this.#peek() === closer) this.#fail(`remove this comma, since JSON allows none before ${closer}`, comma);
      } else if (next && next !== closer) {
        this.#expected(`a comma or ${closer}`);
      }
    }
    this.#at++;
  }

  #member(depth) {
    if (this.#peek() !== '"') this.#expected("a name in double quotes");
    const name = this.#string();
    if (this.#peek() !== ":") this.#expected("a colon");
    const start = ++this.#at;
    this.#value(depth + 1);
    if (depth === 0) this.#members.set(JSON.parse(name), this.#text.slice(start, this.#at).trim());
  }

  #string() {
    const start = this.#at++;
    do this.#match(PLAIN_CHARACTERS);
    while (this.#match(ESCAPE));
    const next = this.#text[this.#at];
    if (next === "\\") this.#fail("this is no JSON escape; write \\\\ for a backslash");
    if (!next || next === "\n") this.#fail("this string is not closed on its line", start);
    if (next !== '"') this.#fail("a tab or control character in a string needs an escape, such as \\t");
    return this.#text.slice(start, ++this.#at);
  }

  /** Skips white space, and gives the next character. */
  #peek() {
    this.#match(SPACE);
    return this.#text[this.#at];
  }

  #match(pattern) {
    pattern.lastIndex = this.#at;
    const found = pattern.exec(this.#text)?.[0];
    this.#at += found?.length ?? 0;
    return found;
  }

  #expected(what) {
    const start = this.#at;
    this.#fail(`expected ${what}, but found ${described(this.#match(WORD))}`, start);
  }

  #fail(reason, index = this.#at) {
    throw new JsonError(this.#text, index, reason);
  }
}

function described(found) {
  if (!found) return "the end of the text";
  if (found === "/" || found === "#") return "a comment, which JSON does not allow";
  if (!/[\p{C}\p{Z}]/u.test(found)) return `“${found}”`;
  return `the invisible character U+${found.codePointAt(0).toString(16).toUpperCase().padStart(4, "0")}`;
}
