// Playing any video: the file itself where the browser can, and otherwise short previews that the server makes.

import { Player } from "../shared/common.js";
import { say } from "./page.js";
import { address, get } from "./server.js";

const knownFacts = new Map();

/** {seconds, frame_seconds, plays_directly, preview_seconds} */
export async function factsOf(video) {
  if (!knownFacts.has(video)) knownFacts.set(video, await get("facts", { video }));
  return knownFacts.get(video);
}

/** Previews lie on a fixed grid, so that each is made once. */
function previewAt(video, facts, seconds) {
  const last = Math.max(Math.ceil(facts.seconds / facts.preview_seconds) - 1, 0);
  const part = Math.min(Math.floor(seconds / facts.preview_seconds), last);
  const start = part * facts.preview_seconds;
  return { url: address("preview", { video, part }), start, end: start + facts.preview_seconds };
}

export class FootagePlayer extends Player {
  constructor() {
    super();
    this.turn = 0; // Counts calls, so that a slow answer cannot start a video that is no longer wanted.
    this.onError = () => this.failed();
    this.video.onplaying = () => this.prepareNext();
  }

  async play(name, seconds, options) {
    const turn = ++this.turn;
    const facts = await factsOf(name);
    if (turn !== this.turn) return;
    Object.assign(this, { name, facts });
    const whole = { url: address("file", { video: name }), start: 0, end: Infinity };
    this.open((time) => (facts.plays_directly ? whole : previewAt(name, facts, time)), seconds, options);
  }

  close() {
    this.turn++;
    super.close();
  }

  async failed() {
    if (this.source.end === Infinity) {
      this.facts.plays_directly = false;
      this.open(this.sourceAt, this.time, { until: this.until, paused: this.paused });
    } else {
      const response = await fetch(this.source.url);
      say(response.ok ? "This browser cannot play H.264 video. Try another." : await response.text(), true);
    }
  }

  /** Have the server make the next preview while this one plays. */
  prepareNext() {
    if (this.source?.end < Math.min(this.until, this.facts.seconds)) {
      fetch(this.sourceAt(this.source.end).url, { method: "HEAD" });
    }
  }
}
