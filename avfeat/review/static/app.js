// The page as a whole: the search form, ranking, and the progress of extraction.

import { $, element } from "../shared/common.js";
import { focusGrid, showMoments } from "./grid.js";
import { focusKept, retryThumbnails } from "./kept.js";
import { loadMarks, marks, onMarksChanged, undoMark } from "./marks.js";
import { onKeys, say } from "./page.js";
import { search } from "./search.js";
import { get, post } from "./server.js";

const PAGE_SIZE = 24;
const POLL_MILLISECONDS = 400;
const form = $("#search");
let count = PAGE_SIZE;
let weak = false; // whether to list moments that are not convincing matches
let turn = 0; // Counts rankings, so that a late answer cannot replace a newer one.
let rankedVideos = 0;
let polling = false;

async function rank() {
  const own = ++turn;
  let ranking;
  try {
    ranking = await post("rank", { ...search.current, count, weak });
  } catch (error) {
    ranking = { heading: "No results", moments: [], error: error.message };
  }
  if (own !== turn) return;
  const { heading, moments, error, videos = 0, more, extracting } = ranking;
  const firstResults = moments.length && document.activeElement === document.body;
  rankedVideos = videos;
  $("#heading").textContent = heading;
  $("#grid").ariaBusy = false;
  if (extracting) $("#extraction").hidden = false;
  const gridHadFocus = $("#grid").contains(document.activeElement);
  showMoments(moments);
  retryThumbnails();
  if (firstResults) focusGrid();
  const nothing = extracting ? "Results appear here as videos finish." : `No convincing match in ${videos} videos${marks.all.length ? ", apart from your marks" : ""}.`;
  Object.assign($("#empty"), { hidden: moments.length > 0, textContent: error ?? nothing, className: error ? "error" : "" });
  Object.assign($("#more"), { hidden: !more, textContent: more === "weaker" ? "Show weaker matches" : "Show more" });
  if (gridHadFocus && !moments.length) $("#more").focus();
  $("#more").onclick = async () => {
    weak ||= more === "weaker";
    count = moments.length + PAGE_SIZE;
    await rank();
    focusGrid(moments.length);
  };
  if (!polling) poll();
}

/** Follow the extraction until it ends, ranking again whenever more videos are ready. */
async function poll() {
  polling = true;
  try {
    let wasRunning = false;
    for (;;) {
      const status = await get("status");
      showStatus(status);
      if (status.ready !== rankedVideos || (wasRunning && !status.running)) await rank();
      if (!status.running) return;
      wasRunning = true;
      await new Promise((resolve) => setTimeout(resolve, POLL_MILLISECONDS));
    }
  } finally {
    polling = false;
  }
}

function showStatus({ running, stopped, ready, videos, share, detail, failed }) {
  const counts = `${ready} of ${videos} videos are ready.`;
  $("#extraction").hidden = !running && !stopped;
  $("#extraction progress").hidden = $("#cancel").hidden = !running;
  $("#resume").hidden = running;
  $("#extraction progress").value = share;
  $("#extraction-text").textContent = `${counts} ${running ? detail : stopped}`;
  $("#failed").hidden = !failed.length;
  $("#failed summary").textContent = `${failed.length} of the videos could not be read`;
  $("#failed ul").replaceChildren(...failed.map(({ id, cause }) => element("li", {}, `${id}: ${cause}`)));
}

async function newSearch() {
  const { prompt, said, sound } = form.elements;
  search.current = { prompt: prompt.value, said: said.value, sound: sound.value, learn: $("#learn").checked };
  count = PAGE_SIZE;
  weak = false;
  say("");
  $("#grid").ariaBusy = true;
  await rank();
}

form.onsubmit = async (event) => {
  event.preventDefault();
  await newSearch();
  focusGrid(0);
};
$("#learn").onchange = newSearch;
$("#undo").onclick = undoMark;
$("#cancel").onclick = async () => {
  showStatus(await post("cancel"));
  $("#resume").focus();
};
$("#resume").onclick = async () => {
  showStatus(await post("resume"));
  $("#cancel").focus();
  await rank();
};
onKeys(document, { "/": () => form.elements.prompt.select(), u: undoMark, l: focusKept, g: () => focusGrid() });
onMarksChanged(() => {
  $("#undo").disabled = !marks.canUndo;
  $("#learn-label").hidden = !marks.all.length;
  return rank();
});
addEventListener("unhandledrejection", (event) => {
  event.preventDefault();
  say(event.reason.message, true);
});

const start = await get("start");
for (const name of ["prompt", "said", "sound"]) form.elements[name].value = search.current[name] = start[name];
$("#labels-path").textContent = start.labels;
loadMarks().catch((error) => {
  $("#heading").textContent = "Correct the labels file, then reload this page";
  throw error;
});
