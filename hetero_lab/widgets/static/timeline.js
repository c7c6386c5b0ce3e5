// A lane per scope: steps as blocks, calls as spans and findings as marks, over line numbers.

import { button, el, figure, fill, severitySign } from "./dom.js";

const NARROWEST = 8; // lines
const DRAG_PIXELS = 5;
const DIGIT_PIXELS = 8;

export function timeline({ cursor, commands }) {
  let first = 1;
  let last = 1;
  let pixelsPerLine = 0;
  let isZoomed = false;
  let isAsking = false;
  let isOutdated = false;
  const lanes = el(".lanes");
  const needle = el(".needle");
  const brush = el(".brush", { hidden: true });
  const overlay = el(".overlay", null, needle, brush);
  const range = el("span.range");
  const marks = el(".track.marks");

  const share = (lines) => `${(100 * lines) / (last - first + 1)}%`;
  const lineAt = ({ clientX }) => {
    const { left, width } = overlay.getBoundingClientRect();
    const line = first + Math.floor(((clientX - left) / width) * (last - first + 1));
    return Math.min(Math.max(line, first), last);
  };

  function show(from, length) {
    const end = Math.max(cursor.overview.lastLine, 1);
    const lines = Math.min(Math.max(Math.round(length), NARROWEST), end);
    first = Math.min(Math.max(Math.round(from), 1), end - lines + 1);
    last = first + lines - 1;
    isZoomed = lines < end;
    draw().catch(cursor.report);
  }

  function zoom(factor, around = cursor.moment?.line ?? first) {
    if (cursor.overview) show(around - (around - first) * factor, (last - first + 1) * factor);
  }

  async function draw() {
    isOutdated = isAsking;
    if (isAsking) return;
    isAsking = true;
    const answer = await cursor.ask("timeline", { first, last }).finally(() => (isAsking = false));
    if (isOutdated) return draw();
    pixelsPerLine = (overlay.clientWidth || window.innerWidth / 2) / (last - first + 1);
    fill(range, isZoomed && `${figure(first)}–${figure(last)}`);
    fill(marks, answer.requests.map(request), answer.marks.map(mark));
    const more = answer.hidden > 0 && el(".empty", null, `${answer.hidden} more lanes: zoom in.`);
    const blocks = answer.turns.map((turn) => span(".turn-block", "Turn", turn));
    const turns = el(".lane", null, el(".lane-name", null, "turns"), el(".track", null, blocks));
    fill(lanes, blocks.length > 0 && turns, answer.lanes.map(lane), more);
    placeNeedle();
  }

  function placeNeedle() {
    needle.hidden = !cursor.moment?.line;
    if (cursor.moment) needle.style.left = share(cursor.moment.line - first + 0.5);
  }

  function span(selector, noun, { first: from, last: to, label, state, count }) {
    const [left, right] = [Math.max(from, first), Math.min(to, last)];
    const others = count > 1 ? ` and ${figure(count - 1)} more` : "";
    const properties = {
      title: `${noun} ${label}${others}: lines ${from}–${to}, ${state}`,
      style: { left: share(left - first), width: share(right - left + 1) },
      "data-state": state,
      "data-line": count === 1 ? from : null,
    };
    const fits = (right - left + 1) * pixelsPerLine > label.length * DIGIT_PIXELS;
    return el(selector, properties, noun !== "Call" && count === 1 && fits && label);
  }

  function lane({ name, steps, tracks }) {
    const blocks = steps.map((step) => span(".block", "Step", step));
    const track = (calls) =>
      el(
        ".track.spans",
        null,
        calls.map((c) => span(".span", "Call", c)),
      );
    const body = el("", null, el(".track", null, blocks), tracks.map(track));
    return el(".lane", null, el(".lane-name", { title: name }, name), body);
  }

  function mark({ line, severity, code }) {
    const style = { left: share(line - first + 0.5) };
    const sign = severitySign(severity);
    sign.title = `${code} at line ${line}`;
    return el(".mark", { style, "data-line": line }, sign);
  }

  function request({ line, title, state }) {
    const style = { left: share(line - first + 0.5) };
    const properties = { style, "data-line": line, "data-state": state };
    return el(".mark.request", { ...properties, title: `Line ${line}: the CLI ${title}` }, "?");
  }

  function onpointerdown(down) {
    const { left, right } = overlay.getBoundingClientRect();
    if (down.button || !cursor.overview || down.clientX < left || down.clientX > right) return;
    const isDrag = (event) => Math.abs(event.clientX - down.clientX) > DRAG_PIXELS;
    const chosen = (event) => [lineAt(down), lineAt(event)].sort((a, b) => a - b);
    element.setPointerCapture(down.pointerId);
    element.onpointermove = (event) => {
      const [from, to] = chosen(event);
      brush.hidden = !isDrag(event);
      Object.assign(brush.style, { left: share(from - first), width: share(to - from + 1) });
    };
    element.onpointerup = (up) => {
      element.onpointermove = element.onpointerup = null;
      brush.hidden = true;
      const [from, to] = chosen(up);
      if (isDrag(up)) show(from, to - from + 1);
      else cursor.goTo(Number(down.target.closest("[data-line]")?.dataset.line ?? from));
    };
  }

  function onwheel(event) {
    if (!event.ctrlKey && !event.metaKey) return; // a plain wheel scrolls the notebook
    event.preventDefault();
    zoom(event.deltaY > 0 ? 1.4 : 0.7, lineAt(event));
  }

  commands.zoomIn = () => zoom(0.4);
  commands.zoomOut = () => zoom(2.5);
  commands.zoomAll = () => cursor.overview && show(1, Infinity);
  cursor.on("session", ({ grown }) =>
    grown && isZoomed ? show(first, last - first + 1) : show(1, Infinity),
  );
  cursor.on("moment", ({ stays }) => {
    const { line } = cursor.moment;
    if (!stays && line && (line < first || line > last))
      show(line - (last - first) / 2, last - first + 1);
    else if (!isAsking) placeNeedle();
  });

  const tools = el(
    ".lane-name.zoom",
    null,
    button(".quiet", "+", "Zoom in (+), or drag over the timeline", commands.zoomIn),
    button(".quiet", "−", "Zoom out (-)", commands.zoomOut),
    button(".quiet", "all", "The whole session (0)", commands.zoomAll),
  );
  const top = el(".lane.ruler", null, tools, el("", null, range, marks));
  const element = el(".timeline", { onpointerdown, onwheel }, top, lanes, overlay);
  return element;
}
