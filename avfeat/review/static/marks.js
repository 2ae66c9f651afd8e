// The user's marks. The server saves each change before it answers, and the page shows what the server holds.

import { say } from "./page.js";
import { get, post } from "./server.js";

/** `others` counts the file's rows on videos that are not under review. `changing` counts changes not yet on screen. */
export const marks = { all: [], others: 0, canUndo: false, changing: 0 };
const listeners = [];
let saving = Promise.resolve(); // Changes reach the server one at a time, in the order in which they were made.

export function onMarksChanged(listener) {
  listeners.push(listener);
}

/** Make a request when its turn comes, take in the marks that it answers with, and show them. */
async function update(request) {
  const saved = saving.then(request).then((answer) => {
    Object.assign(marks, { all: answer.marks, others: answer.others, canUndo: answer.can_undo });
  });
  saving = saved.catch(() => {});
  await saved;
  await Promise.all(listeners.map((listener) => listener()));
}

async function change(route, body) {
  marks.changing++;
  try {
    await update(() => post(route, body()));
  } catch (error) {
    await loadMarks(); // The file may have been edited elsewhere.
    throw error;
  } finally {
    marks.changing--;
  }
}

export const loadMarks = () => update(() => get("marks"));
/** `replaced` is asked, when the change's turn comes, for the mark that this one replaces. */
export const addMark = ({ video, start, end }, keep, replaced = () => null) =>
  change("marks/add", () => ({ mark: { video, start, end, keep }, replaces: replaced() }));
export const removeMark = (mark) => change("marks/remove", () => mark);
export const swapMarks = (one, other) => change("marks/swap", () => [one, other]);

export async function undoMark() {
  if (!marks.canUndo && !marks.changing) return;
  await change("marks/undo", () => ({}));
  say("Undid the last change.");
}
