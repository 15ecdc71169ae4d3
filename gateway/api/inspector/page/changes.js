// What changed between two prompts. It takes time in proportion to their length, so it is not the shortest diff.

const textOf = (message) => message.parts.map(({ text }) => text).join("");
// Two letters or digits, or the two halves of a character such as an emoji.
const JOINED = /[\p{L}\p{N}]{2}|[^\0-\uffff]/u;
const isInWord = (text, at) => at > 0 && JOINED.test(text.slice(at - 1, at + 1));

/** The length of the start that two strings or lists share. For token ids, it is what a prefix cache can reuse. */
export function sharedLength(before, after) {
  let length = 0;
  while (length < before.length && before[length] === after[length]) length++;
  return length;
}

/**
 * An entry for each message of `after`. `kind` is "same", "new" or "changed". A changed message has the `ranges` of
 * its text that differ, and the `oldText` that stood there. `removed` counts the messages lost just before this one.
 */
export function messageChanges(before, after) {
  const changes = after.messages.map(() => ({ kind: "same", removed: 0 }));
  let [oldStart, newStart] = [0, 0];
  for (const [oldEnd, newEnd] of [...sameMessages(before, after), [before.messages.length, after.messages.length]]) {
    const unpaired = Map.groupBy(before.messages.slice(oldStart, oldEnd).reverse(), header);
    let removed = oldEnd - oldStart;
    for (let at = newStart; at < newEnd; at++) {
      const old = unpaired.get(header(after.messages[at]))?.pop();
      Object.assign(changes[at], old ? textChange(textOf(old), textOf(after.messages[at])) : { kind: "new" });
      if (old) removed--;
    }
    changes[Math.min(newStart, changes.length - 1)].removed += removed;
    [oldStart, newStart] = [oldEnd + 1, newEnd + 1];
  }
  return changes;
}

/** The `<|start|>assistant` that ends a prompt counts as a kind of its own. */
const header = ({ role, channel, parts }) => `${role} ${channel} ${parts.length > 2}`;

/** The places, in each prompt, of the messages that both have, in order. */
function* sameMessages(before, after) {
  const idsOf = ({ token_ids }, { start, tokens }) => token_ids.slice(start, start + tokens).join();
  const oldPlaces = Map.groupBy([...before.messages.keys()].reverse(), (at) => idsOf(before, before.messages[at]));
  let next = 0;
  for (const [at, message] of after.messages.entries()) {
    const places = oldPlaces.get(idsOf(after, message)) ?? [];
    while (places.at(-1) < next) places.pop();
    if (!places.length) continue;
    next = places.at(-1) + 1;
    yield [next - 1, at];
  }
}

/** Whole words from the first difference to the last, less the lines between them that were there before. */
function textChange(before, after) {
  let start = sharedLength(before, after);
  while (start && (isInWord(before, start) || isInWord(after, start))) start--;
  let tail = 0;
  const longestTail = Math.min(before.length, after.length) - start;
  while (tail < longestTail && before.at(-1 - tail) === after.at(-1 - tail)) tail++;
  while (tail && (isInWord(before, before.length - tail) || isInWord(after, after.length - tail))) tail--;

  const oldText = before.slice(start, before.length - tail);
  const oldLines = new Set(oldText.split("\n"));
  const lines = after.slice(start, after.length - tail).split("\n");
  const ranges = [];
  for (const [at, line] of lines.entries()) {
    if (at === 0 || at === lines.length - 1 || !oldLines.has(line)) ranges.push([start, start + line.length]);
    start += line.length + 1;
  }
  return { kind: "changed", ranges, oldText };
}
