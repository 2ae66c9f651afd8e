// The report's list, filter and pages. The page runs this after common.js, in the same module.

const PER_PAGE = 25;
const ADAPTATIONS = {
  "": "",
  none: "",
  "no sound": "no sound, so not adapted",
  reverted: "adaptation did not settle, so these are the unadapted scores",
};
const UNREADABLE = "Its file could not be read when this report was made. Put it back, and make the report again.";
const UNPLAYABLE =
  "This browser cannot play the file, or it is no longer at the same place relative to this page. " +
  "To watch any format, run `avfeat review` on the footage.";

const { videos, low, high } = JSON.parse($("#data").textContent);
const player = new Player({ controls: true });
let page = 0;
let playingCurve = null;

/** Lower case and without accents, so that a name is found however it was typed or stored. */
function plain(text) {
  return text.normalize("NFKD").replace(/\p{M}/gu, "").toLowerCase();
}

/** Regular clips are stored as their length alone. */
function timesOf(video) {
  const regular = (_, clip) => [clip * video.step, Math.min((clip + 1) * video.step, video.seconds)];
  return video.times ?? video.scores.map(regular);
}

function showProblem(message) {
  player.close();
  player.node.hidden = true;
  Object.assign($("#dock .problem"), { textContent: message, hidden: false });
}

function play(video, curve, seconds) {
  playingCurve?.hidePosition();
  playingCurve = curve;
  curve.showPosition(seconds);
  $("#dock-name").textContent = video.name;
  $("#dock").hidden = player.node.hidden = false;
  $("#dock .problem").hidden = true;
  if (video.url) player.open(() => ({ url: video.url, start: 0, end: Infinity }), seconds);
  else showProblem(video.unreadable ? UNREADABLE : "This video is not a file on this machine. To watch one in a bucket, run `avfeat review`.");
}

function closePlayer() {
  player.close();
  playingCurve?.hidePosition();
  if ($("#dock").contains(document.activeElement)) playingCurve?.svg.focus();
  $("#dock").hidden = true;
}

function makeCard(video) {
  const times = timesOf(video);
  const curve = new Curve({ seconds: video.seconds, times, low, high, onSeek: (time) => play(video, curve, time) });
  curve.drawLine("scores", video.scores);
  curve.drawLine("unadapted", video.unadapted ?? []);
  const labels = (video.labels ?? []).map((height, clip) => ({ start: times[clip][0], end: times[clip][1], height }));
  curve.drawSpans("labels", labels.filter((span) => span.height > 0));

  const facts = [video.topic, ADAPTATIONS[video.adaptation ?? ""] ?? "adapted to this video"].filter(Boolean);
  const header = element("header", {}, element("h2", {}, video.name), " ");
  header.append(element("span", { className: "soft" }, facts.join(" · ")));
  if (video.unreadable) header.append(element("p", { className: "problem" }, UNREADABLE));

  const moments = element("div", { className: "moments" });
  for (const { start, score, picture } of video.moments) {
    const onclick = () => play(video, curve, Math.max(start - LEAD_IN_SECONDS, 0));
    const button = element("button", { className: "soft", onclick }, `${timecode(start)} · ${formatScore(score)}`);
    if (picture) button.prepend(element("img", { src: picture, alt: "" }));
    moments.append(button);
  }
  return element("article", {}, header, curve.node, moments);
}

function show(wanted) {
  const words = plain($("#filter").value).split(/\s+/);
  const shown = videos.filter((video) => words.every((word) => video.searchable.includes(word)));
  if ($("#order").value === "name") {
    const collator = new Intl.Collator(undefined, { numeric: true });
    shown.sort((a, b) => collator.compare(a.name, b.name));
  }
  const pages = Math.max(Math.ceil(shown.length / PER_PAGE), 1);
  page = Math.min(Math.max(wanted, 0), pages - 1);
  $("main").replaceChildren(...shown.slice(page * PER_PAGE, (page + 1) * PER_PAGE).map(makeCard));
  $("#nothing").hidden = shown.length > 0;
  $("#count").textContent = `${shown.length.toLocaleString()} of ${videos.length.toLocaleString()} videos.`;
  $("#page").textContent = `Page ${page + 1} of ${pages}`;
  $("#previous").disabled = page === 0;
  $("#next").disabled = page === pages - 1;
}

function turnPage(step) {
  show(page + step);
  $("main").focus();
  scrollTo(0, 0);
}

for (const video of videos) video.searchable = plain(`${video.name} ${video.topic ?? ""}`);
for (const name of ["unadapted", "labels"]) $(`#key-${name}`).hidden = !videos.some((video) => video[name]);
$("#range").textContent = `Every curve runs from ${formatScore(low)} to ${formatScore(high)}.`;
$("#dock").append(player.node);
player.onTime = (seconds) => playingCurve.showPosition(seconds);
player.onError = () => showProblem(UNPLAYABLE);
$("#close").onclick = closePlayer;
$("#filter").oninput = $("#order").onchange = () => show(0);
$("#previous").onclick = () => turnPage(-1);
$("#next").onclick = () => turnPage(1);
addEventListener("keydown", (event) => event.key === "Escape" && closePlayer());
// After Back, browsers refill the filter without an input event, around the time that the page is shown.
addEventListener("pageshow", () => setTimeout(() => show(page)));
show(0);
