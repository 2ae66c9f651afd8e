// The grid of ranked moments, which play in place.

import { $, LEAD_IN_SECONDS, formatScore } from "../shared/common.js";
import { openDetail } from "./detail.js";
import { addMark, marks } from "./marks.js";
import { fromTemplate, keyOf, onKeys, say, spanText } from "./page.js";
import { FootagePlayer } from "./playback.js";
import { thumbnailAddress } from "./server.js";

const grid = $("#grid");
const player = new FootagePlayer();
let cards = new Map(); // by moment, so that a card outlives a new ranking
let current = 0;

player.onEnd = stopPlaying;

export function stopPlaying() {
  player.close();
  player.node.remove();
}

function togglePlaying(card) {
  const wasPlaying = card.contains(player.node);
  stopPlaying();
  if (wasPlaying) return;
  const { video, start, end } = card.moment;
  $(".picture", card).append(player.node);
  return player.play(video, Math.max(start - LEAD_IN_SECONDS, 0), { until: end });
}

async function mark(card, keep) {
  if (marks.changing) return; // A quick second press must not mark a moment that the user has not seen.
  const { moment } = card;
  await addMark(moment, keep);
  say(`${keep ? "Kept" : "Rejected"} ${moment.video}, ${spanText(moment)}.`);
}

function open(card) {
  stopPlaying();
  return openDetail(card.moment, focusGrid);
}

function makeCard(moment) {
  const card = fromTemplate("#card");
  $("img", card).src = thumbnailAddress(moment);
  $(".name", card).textContent = moment.video;
  $(".span", card).textContent = spanText(moment);
  card.ariaLabel = `${moment.video}, ${spanText(moment)}`;
  card.addEventListener("focusin", () => choose([...grid.children].indexOf(card)));
  $(".picture", card).onclick = () => togglePlaying(card);
  $(".keep", card).onclick = () => mark(card, true);
  $(".reject", card).onclick = () => mark(card, false);
  $(".open", card).onclick = () => open(card);
  return card;
}

/** The grid is one stop for the Tab key: its current card. */
function choose(place) {
  current = Math.max(Math.min(place, grid.children.length - 1), 0);
  [...grid.children].forEach((card, number) => (card.tabIndex = number === current ? 0 : -1));
}

export function focusGrid(place = current) {
  choose(place);
  grid.children[current]?.focus();
}

/** The focus follows its moment if that is still listed, and otherwise stays at the same place. */
export function showMoments(moments) {
  const hadFocus = grid.contains(document.activeElement);
  const chosen = grid.children[current];
  const earlier = cards;
  cards = new Map();
  for (const moment of moments) {
    const card = earlier.get(keyOf(moment)) ?? makeCard(moment);
    card.moment = moment;
    $(".score", card).textContent = formatScore(moment.score);
    Object.assign($(".words", card), { textContent: moment.text, hidden: !moment.text });
    cards.set(keyOf(moment), card);
  }
  grid.replaceChildren(...cards.values());
  if (!player.node.isConnected) stopPlaying();
  choose(hadFocus && chosen.isConnected ? [...grid.children].indexOf(chosen) : current);
  if (hadFocus) grid.children[current]?.focus({ preventScroll: true });
}

function columns() {
  return getComputedStyle(grid).gridTemplateColumns.split(" ").length;
}

/** A key that is held down acts once. */
function onCurrent(action) {
  return (event) => !event.repeat && grid.children[current] && action(grid.children[current]);
}

onKeys(grid, {
  ArrowLeft: () => focusGrid(current - 1),
  ArrowRight: () => focusGrid(current + 1),
  ArrowUp: () => focusGrid(current - columns()),
  ArrowDown: () => focusGrid(current + columns()),
  Home: () => focusGrid(0),
  End: () => focusGrid(Infinity),
  " ": onCurrent(togglePlaying),
  Enter: onCurrent(togglePlaying),
  k: onCurrent((card) => mark(card, true)),
  x: onCurrent((card) => mark(card, false)),
  v: onCurrent(open),
});
