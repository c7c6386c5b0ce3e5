// Raw lines beside the events that each of them produced.

import { el, figure, severitySign } from "./dom.js";
import { Table } from "./table.js";

const COLUMNS = [
  ["Line", "var(--hl-gutter)", { right: true }],
  ["Raw", "minmax(0, 4fr)"],
  ["Adapted events", "minmax(0, 3fr)"],
];

export function lines({ cursor, commands }) {
  const table = new Table("lines", cursor.lines, {
    columns: COLUMNS,
    cells: (row) => [place(row), raw(row), adapted(row.events)],
    pick: (row) => cursor.goToRecord(row.record),
    isCurrent: (_, index) => index === cursor.moment?.row,
    rowProperties: (row) => ({ "data-boundary": row.step, "data-severity": row.severity }),
    empty: () => "Nothing was printed to stdout. The Spawn tab has stderr and the exit code.",
  });
  commands.page = (by) => {
    const index = cursor.moment.row + by * (table.visibleRows - 2);
    const row = cursor.lines.row(Math.min(Math.max(index, 0), cursor.lines.count - 1));
    if (row) cursor.goToRecord(row.record);
  };
  cursor.on("session", () => {
    const digits = String(cursor.overview.lastLine).length;
    table.element.style.setProperty("--hl-gutter", `${Math.max(digits, 2) * 14 + 18}px`);
  });
  cursor.on("moment", () => table.reveal(cursor.moment.row));
  return table.element;
}

function place({ first, last, severity }) {
  const lines = first === last ? `${first}` : `${first}–${last}`;
  return el("span.figure.place", null, severity && severitySign(severity), lines);
}

const times = (count) => count > 1 && el("span.dim", null, ` ×${figure(count)}`);

function raw({ kind, count, gist, scope, step, flaw }) {
  return el(
    "span.raw",
    { title: gist },
    scope && el("span.tag.scope", { title: `Within ${scope}` }, `↳ ${scope}`),
    step && el("span.tag.boundary", null, `step ${step}`),
    flaw && el("span.tag.flaw", null, flaw),
    el("span.kind", null, kind, times(count)),
    el("span.dim", null, gist),
  );
}

function adapted(events) {
  if (!events?.length) return el("span.nothing", null, events ? "no event" : "no adapter");
  const label = ({ name, detail, subagent }) => `${subagent ? "↳ " : ""}${name} ${detail}`.trim();
  const chip = (event) => {
    const marks = { "data-name": event.name, "data-placed": event.placed };
    return el("span.event", marks, label(event), times(event.count));
  };
  const titles = events.map(
    (event) => label(event) + (event.placed ? "" : " (no line of its own)"),
  );
  return el("span.events", { title: titles.join("\n") }, events.map(chip));
}
