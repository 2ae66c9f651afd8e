// Small things that every part of the page uses.

import { $, timecode } from "../shared/common.js";

const MESSAGE_MILLISECONDS = 4000;
let timer;

/** Show a passing message, or an error that stays until the next message. */
export function say(text, isError = false) {
  const line = $("#detail").open ? $("#detail-message") : $("#message");
  line.textContent = text;
  line.classList.toggle("error", isError);
  clearTimeout(timer);
  if (!isError) timer = setTimeout(() => (line.textContent = ""), MESSAGE_MILLISECONDS);
}

export function spanText({ start, end }) {
  return `${timecode(start)} to ${timecode(end)}`;
}

export function keyOf({ video, start, end }) {
  return JSON.stringify([video, start, end]);
}

export function fromTemplate(id) {
  return $(id).content.firstElementChild.cloneNode(true);
}

/** Run the action for a key, unless the user is typing or the key is meant for the browser or a focused control. */
export function onKeys(node, actions) {
  node.addEventListener("keydown", (event) => {
    const key = event.key.length === 1 ? event.key.toLowerCase() : event.key;
    const typing = event.target.matches("input:not([type=checkbox]), select");
    const pressing = [" ", "Enter"].includes(key) && event.target.matches("button, input, summary, a");
    if (!Object.hasOwn(actions, key) || typing || pressing || event.ctrlKey || event.metaKey || event.altKey) return;
    event.preventDefault();
    event.stopPropagation();
    actions[key](event);
  });
}
