// The user's marks. The server saves each change before it answers, and the page shows what the server holds.

import { get, post } from "./server.js";

export const marks = { all: [], canUndo: false, changing: false };
const listeners = [];

export function onMarksChanged(listener) {
  listeners.push(listener);
}

async function show(answer) {
  Object.assign(marks, { all: answer.marks, canUndo: answer.can_undo });
  await Promise.all(listeners.map((listener) => listener()));
}

/** Returns false, and does nothing, until the last change is on screen: a quick second press must not mark a moment
 * that the user has not seen. */
async function change(route, body) {
  if (marks.changing) return false;
  marks.changing = true;
  try {
    await show(await post(route, body));
  } finally {
    marks.changing = false;
  }
  return true;
}

export const loadMarks = async () => show(await get("marks"));
export const addMark = ({ video, start, end }, keep, replaces = null) =>
  change("marks/add", { mark: { video, start, end, keep }, replaces });
export const removeMark = (mark) => change("marks/remove", mark);
export const swapMarks = (one, other) => change("marks/swap", [one, other]);
export const undoMark = () => change("marks/undo");
