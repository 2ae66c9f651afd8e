// One video's own view: its curve, shots and transcript, where a moment is trimmed or a missed one is marked.

import { $, Curve, element, timecode } from "../shared/common.js";
import { addMark, marks, onMarksChanged, removeMark, undoMark } from "./marks.js";
import { onKeys, say, spanText } from "./page.js";
import { FootagePlayer, factsOf } from "./playback.js";
import { search } from "./search.js";
import { get, post } from "./server.js";

const UNASKED_SECONDS = 600; // A longer video's shots and transcript take minutes, so they wait for a button.
const dialog = $("#detail");
const form = $("#trim");
const player = new FootagePlayer();
let view = null; // {video, facts, curve, span, editing, shots, sentences, onClose} while the dialog is open

export async function openDetail({ video, start, end }, onClose) {
  const [facts, { times, scores }] = await Promise.all([factsOf(video), post("curve", { ...search.current, video })]);
  const curve = new Curve({ seconds: facts.seconds, times, onSeek: (time) => player.play(video, time) });
  curve.onMove = goTo;
  curve.drawLine("scores", scores);
  view = { video, facts, curve, shots: [], sentences: [], onClose };
  $("#detail-name").textContent = video;
  $("#detail-message").textContent = "";
  $("#detail-curve").replaceChildren(curve.node);
  dialog.showModal();
  curve.svg.focus();
  edit({ video, start, end });
  showMarks();
  loadTrack("shots", $("#shots"), "Find the shots", showShots);
  loadTrack("words", $("#transcript"), "Transcribe this video", showTranscript);
}

function goTo(seconds) {
  const time = Math.min(Math.max(seconds, 0), view.facts.seconds);
  showTime(time);
  return player.play(view.video, time, { paused: true });
}

function showTime(seconds) {
  view.curve.showPosition(seconds);
  for (const { node, start, end } of view.sentences) node.ariaCurrent = start <= seconds && seconds < end;
}

/** Select a span. If it is a mark, marking it again after a trim changes that mark. */
function edit(span) {
  view.editing = span;
  select(span.start, span.end);
  goTo(span.start);
}

function select(start, end) {
  view.span = { video: view.video, start, end };
  form.elements.start.value = start.toFixed(3);
  form.elements.end.value = end.toFixed(3);
  view.curve.drawSpans("selected", start < end ? [view.span] : []);
}

/** Seconds, M:SS or H:MM:SS, with a point or a comma; otherwise NaN. */
function parseTime(text) {
  const parts = text.trim().replace(",", ".").split(":");
  return parts.reduce((sum, part) => sum * 60 + (/^\d+\.?\d*$/.test(part) ? Number(part) : NaN), 0);
}

function selectTyped() {
  const [start, end] = ["start", "end"].map((name) => parseTime(form.elements[name].value));
  if (Number.isNaN(start + end)) throw new Error("Write each time as seconds, M:SS or H:MM:SS.");
  select(start, Math.min(end, view.facts.seconds));
}

function setStart() {
  const start = view.curve.position;
  select(start, view.span.end > start ? view.span.end : Math.min(start + 2, view.facts.seconds));
}

function setEnd() {
  const end = view.curve.position;
  select(view.span.start < end ? view.span.start : Math.max(end - 2, 0), end);
}

/** The mark on `earlier`, if `span` is a trim of it: the same verdict, on mostly the same footage. */
function trimmedMark(earlier, span, keep) {
  const isNear = (mark) => Math.abs(mark.start - earlier.start) + Math.abs(mark.end - earlier.end) < 0.002;
  const mark = marks.all.find((mark) => mark.video === span.video && mark.keep === keep && isNear(mark));
  const shared = Math.min(earlier.end, span.end) - Math.max(earlier.start, span.start);
  return mark && shared > Math.min(earlier.end - earlier.start, span.end - span.start) / 2 ? mark : null;
}

async function markSpan(keep) {
  selectTyped();
  const { span, editing } = view;
  let trimmed;
  view.editing = span;
  await addMark(span, keep, () => (trimmed = trimmedMark(editing, span, keep)));
  const before = trimmed && spanText(trimmed) !== spanText(span) ? `, in place of ${spanText(trimmed)}` : "";
  say(`${keep ? "Kept" : "Rejected"} ${spanText(span)}${before}.`);
}

function togglePlaying() {
  return player.video.paused ? player.play(view.video, view.curve.position) : goTo(player.time);
}

function playSpan() {
  return player.play(view.video, view.span.start, { until: view.span.end });
}

function goToShot(direction) {
  const now = view.curve.position;
  const starts = view.shots.map((shot) => shot.start);
  const target = direction > 0 ? starts.find((start) => start > now + 0.01) : starts.findLast((start) => start < now - 0.01);
  if (target !== undefined) goTo(target);
}

function showMarks() {
  const own = marks.all.filter((mark) => mark.video === view.video).sort((a, b) => a.start - b.start);
  view.curve.drawSpans("kept", own.filter((mark) => mark.keep));
  view.curve.drawSpans("rejected", own.filter((mark) => !mark.keep));
  const hadFocus = $("#detail-marks").contains(document.activeElement);
  const rows = own.map((mark) => {
    const text = `${mark.keep ? "Kept" : "Rejected"} ${spanText(mark)}`;
    const choose = element("button", { className: mark.keep ? "keep" : "reject", onclick: () => edit(mark) }, text);
    return element("li", {}, choose, element("button", { ariaLabel: "Remove", onclick: () => removeMark(mark) }, "✕"));
  });
  $("#detail-marks").replaceChildren(...rows);
  if (hadFocus) view.curve.svg.focus();
}

async function loadTrack(name, holder, offer, show, asked = false) {
  const own = view;
  const compute = asked || view.facts.seconds <= UNASKED_SECONDS;
  holder.replaceChildren(element("span", { className: "soft" }, name === "shots" ? "Finding shots…" : "Listening…"));
  try {
    const { events } = await get("track", { video: view.video, name, compute });
    if (own !== view) return;
    const onclick = () => loadTrack(name, holder, offer, show, true);
    holder.replaceChildren(...(events ? show(events) : [element("button", { className: "offer", onclick }, offer)]));
  } catch (error) {
    if (own === view) holder.replaceChildren(element("span", { className: "soft" }, error.message));
  }
}

function showShots(shots) {
  view.shots = shots;
  return shots.map((shot, number) => {
    const title = `Shot ${number + 1}: ${spanText(shot)}`;
    const onclick = () => edit({ video: view.video, start: shot.start, end: shot.end });
    const button = element("button", { className: "shot", title, ariaLabel: title, tabIndex: -1, onclick });
    button.style.left = `${(100 * shot.start) / view.facts.seconds}%`;
    button.style.width = `${(100 * (shot.end - shot.start)) / view.facts.seconds}%`;
    return button;
  });
}

function showTranscript(sentences) {
  view.sentences = sentences.map(({ start, end, text }) => {
    const onclick = () => {
      edit({ video: view.video, start, end });
      return playSpan();
    };
    const time = element("span", { className: "soft" }, timecode(start));
    return { start, end, node: element("button", { className: "sentence", onclick }, time, " ", text) };
  });
  return sentences.length ? view.sentences.map(({ node }) => node) : [element("p", { className: "soft" }, "Nobody speaks.")];
}

$("#detail-player").append(player.node);
// While paused, the position is the one asked for: the player's own is rounded to its file's time base.
player.onTime = (seconds) => view && !player.paused && showTime(seconds);
player.node.onclick = $("#toggle").onclick = togglePlaying;
$("#set-start").onclick = setStart;
$("#set-end").onclick = setEnd;
$("#play-span").onclick = playSpan;
$("#reject-span").onclick = () => markSpan(false);
$("#detail-close").onclick = () => dialog.close();
form.onchange = async () => selectTyped();
form.onsubmit = (event) => {
  event.preventDefault();
  markSpan(true);
};
// After a click, Space should play and not press that button again. A press by keyboard has a `detail` of 0.
dialog.onclick = (event) => void (event.detail && event.target.closest("button") && view?.curve.svg.focus());
dialog.onclose = () => {
  const { onClose } = view;
  view = null;
  player.close();
  onClose();
};
onKeys(dialog, {
  " ": togglePlaying,
  ArrowLeft: (event) => goTo(view.curve.position - (event.shiftKey ? 10 : 1)),
  ArrowRight: (event) => goTo(view.curve.position + (event.shiftKey ? 10 : 1)),
  ",": () => goTo(view.curve.position - view.facts.frame_seconds),
  ".": () => goTo(view.curve.position + view.facts.frame_seconds),
  "[": () => goToShot(-1),
  "]": () => goToShot(1),
  i: setStart,
  o: setEnd,
  p: playSpan,
  k: () => markSpan(true),
  x: () => markSpan(false),
  u: undoMark,
});
onMarksChanged(async () => {
  const own = view;
  if (!own) return;
  showMarks();
  own.curve.drawLine("scores", (await post("curve", { ...search.current, video: own.video })).scores);
});
