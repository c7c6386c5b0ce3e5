// Raw lines beside the events that each of them produced.

import { counted, el, figure, severitySign } from "./dom.js";
import { stopsTailing } from "./sync.js";
import { Table } from "./table.js";

const COLUMNS = [
  ["Line", "var(--hl-gutter)", { right: true }],
  ["Raw", "minmax(0, 4fr)"],
  ["Adapted events", "minmax(0, 3fr)"],
];

const CHIP_PADDING = 11; // pixels, with the gap
const CHARACTER_WIDTH = 7;

export function lines({ cursor, commands }) {
  let room = 0; // for the events of a row
  const table = new Table("lines", cursor.lines, {
    columns: COLUMNS,
    cells: (row) => [place(row), raw(row), adapted(row.events, room)],
    pick: (row) => cursor.goToRecord(row.record),
    isCurrent: (_, index) => index === cursor.moment?.row,
    rowProperties: (row) => ({ "data-boundary": row.step, "data-severity": row.severity }),
    onresize: (wasHidden) => {
      const before = room;
      room = table.element.querySelector(".hl-head").lastChild.clientWidth;
      if (room !== before) table.drawAnew();
      if (wasHidden || cursor.isTailing) table.reveal(cursor.moment?.row);
    },
    empty: () => "Nothing was printed to stdout. The Spawn tab has stderr and the exit code.",
  });
  commands.page = (by) => {
    const index = cursor.moment.row + by * (table.visibleRows - 2);
    const row = cursor.lines.row(Math.min(Math.max(index, 0), cursor.lines.count - 1));
    if (row) cursor.goToRecord(row.record);
  };
  cursor.on("session", () => {
    const digits = String(cursor.overview.lastLine).length;
    const hasEvents = cursor.overview.views.includes("shown");
    table.setColumns(hasEvents ? COLUMNS : [...COLUMNS.slice(0, 2), ["No adapter", "70px"]]);
    room = table.element.querySelector(".hl-head").lastChild.clientWidth;
    table.element.style.setProperty("--hl-gutter", `${Math.max(digits, 2) * 14 + 18}px`);
  });
  cursor.on("moment", ({ stays, picked }) =>
    stays || picked ? table.draw() : table.reveal(cursor.moment.row),
  );
  stopsTailing(table.element, cursor);
  return table.element;
}

function place({ first, last, severity }) {
  const lines = first === last ? `${first}` : `${first}–${last}`;
  return el("span.figure.place", null, severity && severitySign(severity), lines);
}

const times = (count) => count > 1 && el("span.dim", null, ` ×${figure(count)}`);

function raw({ kind, count, gist, scope, turn, step, flaw }) {
  return el(
    "span.raw",
    { title: gist },
    scope && el("span.tag.scope", { title: `Within ${scope}` }, `↳ ${scope}`),
    turn && el("span.tag.turn", null, `turn ${turn}`),
    step && el("span.tag.boundary", null, `step ${step}`),
    flaw && el("span.tag.flaw", null, flaw),
    el("span.kind", null, kind, times(count)),
    el("span.dim", null, gist),
  );
}

const label = ({ name, detail, subagent }) => `${subagent ? "↳ " : ""}${name} ${detail}`.trim();

function adapted(events, room) {
  if (!events?.length) return el("span.nothing", null, events && "no event");
  const chip = (event) => {
    const marks = { "data-tone": event.tone, "data-placed": event.placed };
    return el("span.event", marks, label(event), times(event.count));
  };
  const titles = events.map(
    (event) => label(event) + (event.placed === false ? " (no line of its own)" : ""),
  );
  const shown = thatFit(events, room);
  const left = events.length - shown.length;
  const more = left > 0 && el("span.dim", { title: counted(left, "more event") }, `+${left}`);
  return el("span.events", { title: titles.join("\n") }, shown.map(chip), more);
}

/** A name is shown whole or not at all. Minor events give way first, then details, then others. */
function thatFit(events, room) {
  const width = (event) => {
    const count = event.count > 1 ? String(event.count).length + 2 : 0;
    return (label(event).length + count) * CHARACTER_WIDTH + CHIP_PADDING;
  };
  let shown = [...events];
  const fits = () =>
    shown.reduce((sum, event) => sum + width(event), shown.length < events.length ? 22 : 0) <= room;
  const drop = (isSpare) => {
    while (!fits() && shown.length > 1 && shown.some(isSpare)) {
      shown.splice(shown.findLastIndex(isSpare), 1);
    }
  };
  drop(({ tone }) => tone === "minor");
  if (!fits()) shown = shown.map((event) => ({ ...event, detail: "" }));
  drop(({ tone }) => tone !== "error");
  return shown;
}
