// Times, the score curve and the player: shared by the report and the review app.
// The report pastes this file into its page, so it imports nothing. Users' text only ever becomes textContent.

export const LEAD_IN_SECONDS = 0.5; // A moment is played from just before it starts.
const CURVE_WIDTH = 1000;
const CURVE_HEIGHT = 100;

export function $(selector, root = document) {
  return root.querySelector(selector);
}

export function element(tag, properties = {}, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

/** M:SS.t or H:MM:SS.t */
export function timecode(seconds) {
  const tenths = Math.round(seconds * 10);
  const hours = Math.floor(tenths / 36000);
  const minutes = Math.floor(tenths / 600) % 60;
  const rest = ((tenths % 600) / 10).toFixed(1).padStart(4, "0");
  return hours ? `${hours}:${String(minutes).padStart(2, "0")}:${rest}` : `${minutes}:${rest}`;
}

export function formatScore(score, decimals = 2) {
  return Number(score.toFixed(decimals)).toFixed(decimals); // Rounding first drops the sign of -0.001.
}

function svgElement(tag, attributes) {
  const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  return node;
}

/** A video's scores over time, as a slider: a click, or the arrow keys and Enter, call `onSeek(seconds)`. */
export class Curve {
  constructor({ seconds, times, low = 0, high = 1, onSeek }) {
    Object.assign(this, { seconds, times, low, high, onSeek });
    this.position = 0;
    this.scores = [];
    this.svg = svgElement("svg", {
      viewBox: `0 0 ${CURVE_WIDTH} ${CURVE_HEIGHT}`,
      preserveAspectRatio: "none",
      tabindex: 0,
      role: "slider",
      "aria-label": "Score over time. The arrow keys move, and Enter plays from there.",
      "aria-valuemin": 0,
      "aria-valuemax": seconds,
      "aria-valuenow": 0,
    });
    for (const layer of ["labels", "kept", "rejected", "selected", "unadapted", "scores", "position"]) {
      this.svg.append(svgElement("path", { class: layer }));
    }
    this.readout = element("span", { className: "readout" });
    const axis = element("div", { className: "axis soft" }, element("span", {}, "0:00"), this.readout);
    axis.append(element("span", {}, timecode(seconds)));
    this.node = element("div", { className: "curve" }, this.svg, axis);
    this.svg.onclick = (event) => onSeek(this.timeAt(event));
    this.svg.onpointermove = (event) => (this.readout.textContent = this.describe(this.timeAt(event)));
    this.svg.onpointerleave = () => (this.readout.textContent = "");
    this.svg.onkeydown = (event) => this.press(event);
  }

  /** Draw one value per clip as the line `scores` or `unadapted`. */
  drawLine(layer, values) {
    if (layer === "scores") this.scores = values;
    const y = (value) => CURVE_HEIGHT * (0.95 - (0.9 * (value - this.low)) / (this.high - this.low || 1));
    const points = values.map((value, clip) => [this.x((this.times[clip][0] + this.times[clip][1]) / 2), y(value)]);
    points.sort((a, b) => a[0] - b[0]);
    this.setPath(layer, points.length ? `M0,${points[0][1]} L${points.join(" ")} H${CURVE_WIDTH}` : "");
  }

  /** Shade spans of {start, end, height}, with heights from 0 to 1. */
  drawSpans(layer, spans) {
    const bar = ({ start, end, height = 1 }) =>
      `M${this.x(start)},${CURVE_HEIGHT} V${CURVE_HEIGHT * (1 - height)} H${this.x(end)} V${CURVE_HEIGHT} Z`;
    this.setPath(layer, spans.map(bar).join(""));
  }

  showPosition(seconds) {
    this.position = Math.min(Math.max(seconds, 0), this.seconds);
    this.setPath("position", `M${this.x(this.position)},0 V${CURVE_HEIGHT}`);
    this.svg.setAttribute("aria-valuenow", this.position);
    this.svg.setAttribute("aria-valuetext", this.describe(this.position));
  }

  hidePosition() {
    this.setPath("position", "");
  }

  press(event) {
    const step = event.shiftKey ? 10 : 1;
    const targets = { ArrowLeft: this.position - step, ArrowRight: this.position + step, Home: 0, End: this.seconds };
    if (event.key in targets) {
      this.showPosition(targets[event.key]);
      this.readout.textContent = this.describe(this.position);
      this.onMove?.(this.position);
    } else if (event.key === "Enter") {
      this.onSeek(this.position);
    } else {
      return;
    }
    event.preventDefault();
    event.stopPropagation();
  }

  describe(seconds) {
    const clip = this.times.findIndex(([start, end]) => start <= seconds && seconds <= end);
    const score = this.scores[clip];
    return score === undefined ? timecode(seconds) : `${timecode(seconds)} · ${formatScore(score)}`;
  }

  timeAt(event) {
    const box = this.svg.getBoundingClientRect();
    return Math.max((this.seconds * (event.clientX - box.left)) / box.width, 0);
  }

  x(seconds) {
    return (CURVE_WIDTH * seconds) / this.seconds;
  }

  setPath(layer, path) {
    $(`.${layer}`, this.svg).setAttribute("d", path);
  }
}

/**
 * Plays a video on avfeat's clock. `sourceAt(seconds)` gives {url, start, end}: the whole file, or a preview of a part
 * of it. When a part ends, the next is loaded.
 */
export class Player {
  constructor({ controls = false } = {}) {
    this.video = element("video", { controls, playsInline: true });
    this.node = element("div", { className: "player" }, this.video);
    this.onTime = this.onError = this.onEnd = () => {};
    this.video.onloadeddata = () => this.loaded();
    this.video.onseeked = () => this.seeked();
    this.video.onerror = () => this.source && this.onError();
    this.video.ontimeupdate = this.video.onended = () => this.advanced();
  }

  /** Seconds from the video's first frame or sound. */
  get time() {
    return this.ready ? this.source.start + this.video.currentTime - this.origin : this.target;
  }

  /** Go to `seconds` and, unless `paused`, play until `until`. */
  open(sourceAt, seconds, { until = Infinity, paused = false } = {}) {
    Object.assign(this, { sourceAt, until, paused, target: seconds });
    const source = sourceAt(seconds);
    if (source.url !== this.source?.url) {
      Object.assign(this, { source, ready: false, origin: null });
      this.video.src = source.url;
    } else if (this.origin !== null) {
      this.seek();
    }
  }

  close() {
    Object.assign(this, { source: null, ready: false });
    this.video.removeAttribute("src");
    this.video.load(); // lets go of the file
  }

  loaded() {
    // A browser that lacks the picture's codec plays the sound alone, and reports no error.
    if (!this.video.videoWidth) return this.onError();
    if (this.origin !== null) return;
    // Some browsers keep a file's own timestamps, which need not start at zero. Seeking to zero finds the first one.
    if (this.video.currentTime > 0) this.video.currentTime = 0;
    else this.seeked();
  }

  seeked() {
    if (this.origin === null) {
      this.origin = this.video.currentTime;
      this.seek();
    } else if (this.durationWhenCutShort !== null) {
      if (this.video.duration > this.durationWhenCutShort) this.seek();
      else this.arrived();
    }
  }

  seek() {
    const wanted = this.origin + this.target - this.source.start;
    // Chromium seeks no further than the duration, which in an MP4 that starts late is too small at first, and
    // grows as the file is read. So a seek that is cut short is tried again.
    this.durationWhenCutShort = this.origin > 0 && wanted > this.video.duration ? this.video.duration : null;
    this.video.currentTime = wanted;
    if (this.durationWhenCutShort === null) this.arrived();
    else this.ready = false;
  }

  arrived() {
    Object.assign(this, { ready: true, durationWhenCutShort: null });
    if (this.paused) this.video.pause();
    else this.video.play().catch(() => {}); // It is refused if another play interrupts it.
  }

  advanced() {
    if (!this.ready) return;
    this.onTime(this.time);
    const next = this.video.ended && this.source.end < this.until && this.sourceAt(this.source.end);
    if (next && next.url !== this.source.url) {
      this.open(this.sourceAt, this.source.end, { until: this.until });
    } else if (this.video.ended || this.time >= this.until) {
      this.until = Infinity;
      this.video.pause();
      this.onEnd();
    }
  }
}
