// The list of kept moments: its order, exporting it, and saving the detector.

import { $, timecode } from "../shared/common.js";
import { openDetail } from "./detail.js";
import { stopPlaying } from "./grid.js";
import { loadMarks, marks, onMarksChanged, removeMark, swapMarks } from "./marks.js";
import { fromTemplate, spanText } from "./page.js";
import { post, thumbnailAddress } from "./server.js";

const list = $("#kept");
const form = $("#export");

/** The list is drawn anew after each change, so the focus is put back by place. */
function focusRow(place, button) {
  const row = list.children[Math.min(place, list.children.length - 1)];
  (row ? $(button, row) : $("#kept-panel")).focus();
}

export function focusKept() {
  focusRow(0, ".open");
}

/** A marked video has no picture until it has been extracted. */
export function retryThumbnails() {
  for (const image of list.querySelectorAll("img")) {
    if (image.complete && !image.naturalWidth) image.src = image.getAttribute("src");
  }
}

function makeRow(mark, place, kept) {
  const row = fromTemplate("#kept-row");
  $("img", row).src = thumbnailAddress(mark);
  $(".name", row).textContent = mark.video;
  $(".span", row).textContent = spanText(mark);
  $(".open", row).onclick = () => {
    stopPlaying();
    return openDetail(mark, () => focusRow(place, ".open"));
  };
  for (const [button, target] of [[".up", place - 1], [".down", place + 1]]) {
    $(button, row).ariaDisabled = !kept[target]; // A disabled button would drop the focus.
    $(button, row).onclick = async () => {
      if (!kept[target] || marks.changing) return;
      await swapMarks(mark, kept[target]);
      focusRow(target, button);
    };
  }
  $(".remove", row).onclick = async () => {
    await removeMark(mark);
    focusRow(place, ".remove");
  };
  return row;
}

function show() {
  const kept = marks.all.filter((mark) => mark.keep);
  const seconds = kept.reduce((sum, mark) => sum + mark.end - mark.start, 0);
  list.replaceChildren(...kept.map(makeRow));
  $("#kept-summary").textContent = marks.all.length
    ? `${kept.length} kept, lasting ${timecode(seconds)}; ${marks.all.length - kept.length} rejected.`
    : "Moments that you keep are listed here, in the order of the reel.";
  if (marks.others) $("#kept-summary").append(` Not used: ${marks.others} in the file, on videos that are not here.`);
  $("#to-kept").textContent = `Kept moments (${kept.length})`;
}

/** Ask the server to write something, and say where it went. */
async function write(button, working, route, body) {
  if (button.ariaDisabled === "true") return;
  const line = $("#written");
  button.ariaDisabled = true;
  Object.assign(line, { textContent: working, className: "" });
  try {
    await loadMarks(); // The file may have been edited elsewhere.
    line.textContent = (await post(route, body)).message;
  } catch (error) {
    Object.assign(line, { textContent: error.message, className: "error" });
  }
  button.ariaDisabled = false;
}

form.elements.format.onchange = () => {
  form.elements.captions.disabled = !["mp4", "each"].includes(form.elements.format.value);
};
form.onsubmit = (event) => {
  event.preventDefault();
  const { format, captions } = form.elements;
  write($("button", form), "Exporting…", "export", { format: format.value, captions: captions.checked && !captions.disabled });
};
$("#save-detector").onclick = (event) => write(event.target, "Training…", "detector");
onMarksChanged(show);
