// The turns of the chat, their cards, and which of them is selected.

import { $, isAtEnd, scrollToEnd } from "./dom.js";
import { inspect } from "./inspection.js";
import { endingOf, TurnCard } from "./turn-card.js";

/** The turns that the next request builds on. A second run joins them only when it takes the first one's place. */
export const turns = [];
const cards = new Map();
let selected = null;
let isFollowing = true;

/** Adds a card for a turn that comes after the turns `earlier`, and gives the card. */
export function beginTurn(turn, earlier) {
  for (const shown of cards.keys()) if (!turns.includes(shown)) removeCard(shown);
  const card = new TurnCard(turn, earlier.at(-1)?.calls ?? []);
  card.node.onclick = () => select(turn);
  cards.set(turn, card);
  $("turns").append(card.node);
  isFollowing = true;
  return card;
}

/** `rival` is the turn that this one ran again, if any. A good turn never gives way to a broken one. */
export function endTurn(turn, rival) {
  if (!cards.has(turn)) return;
  let note = turn.hasReply && !turn.isWhole ? "This reply is unfinished, so later prompts leave it out." : "";
  if (rival?.hasSucceeded && !turn.hasSucceeded) {
    note = "The earlier run stays in the conversation, and this one does not.";
  } else {
    if (rival) removeCard(turns.pop());
    turns.push(turn);
  }
  cards.get(turn).showEnding(turn, note);
  $("status").textContent = `${turn.title}, ${endingOf(turn)}`;
  if (selected === turn || !cards.has(selected)) select(turn);
}

export function clearTurns() {
  turns.length = 0;
  for (const turn of cards.keys()) removeCard(turn);
  select(null);
}

export function select(turn) {
  selected = turn;
  for (const [each, card] of cards) card.markSelected(each === turn);
  inspect(turn);
}

function removeCard(turn) {
  cards.get(turn).node.remove();
  cards.delete(turn);
}

/** Keeps the end of the conversation in view as it grows or its pane shrinks, until the reader scrolls up. */
export function followConversation() {
  const pane = $("conversation");
  let top = 0;
  pane.onscroll = () => {
    isFollowing = isAtEnd(pane) || (isFollowing && pane.scrollTop >= top);
    top = pane.scrollTop;
  };
  const observer = new ResizeObserver(() => isFollowing && scrollToEnd(pane));
  for (const node of [pane, $("turns"), $("results")]) observer.observe(node);
}
