// Counts of where a field occurs, with the lines behind each cell.

import { button, counted, el, figure, fill } from "./dom.js";
import { Pages } from "./pages.js";
import { pathInput } from "./path-input.js";
import { placesTable } from "./places.js";
import { save } from "./sync.js";
import { Table, text } from "./table.js";

const TOTALS = ["events", "sessions"]; // no share of anything, so no heat
const LABEL_PIXELS = 92;
const FIGURE_PIXELS = 60;
const INVITATION = "Choose a field, or click a key in the inspector.";

/** `describe(answer)` shows the warnings of an answer, and the call that gives it. */
export function heat({ model, cursor }, describe) {
  const message = el(".empty.message");
  const complain = (problem) => fill(message, problem.message);
  const [pages, behind] = [new Pages(complain), new Pages(complain)];
  const question = () => ({ field: model.get("field"), by: model.get("by") });
  let chosen = null;
  const askCounts = (start) => cursor.ask("heat", { ...question(), start });
  const askLines = (start) =>
    cursor.ask("behind", { ...question(), key: chosen.key, count: chosen.count, start });

  const places = placesTable(cursor, behind, {
    onpage: ({ count, rows }) => {
      places.entitle(`${counted(count, "line")}: ${chosen.count}`);
      if (chosen.isFresh && rows.length) cursor.open(rows[0].session, rows[0].line);
      chosen.isFresh = false;
    },
  });
  const table = new Table("heat", pages, {
    cells: (row) => [
      row.labels.map((label) =>
        label === null ? text("(absent)", ".nothing") : text(label || '""'),
      ),
      row.counts.map((value, at) => cell(row.key, pages.latest.counts[at], value, row.counts[0])),
    ],
    onpage: (answer) => {
      const { groups, counts } = answer;
      table.setColumns([
        ...groups.map((name) => [name, `minmax(${LABEL_PIXELS}px, 1fr)`, { hint: name }]),
        ...counts.map((name) => [name, `minmax(${FIGURE_PIXELS}px, 0.2fr)`, { right: true }]),
      ]);
      const width = groups.length * LABEL_PIXELS + counts.length * FIGURE_PIXELS;
      table.element.style.setProperty("--hl-least", `${width}px`);
      fill(message);
      describe(answer);
    },
  });

  function cell(key, count, value, events) {
    if (!value || count === "sessions")
      return text(figure(value), value ? ".figure" : ".figure.nothing");
    const warmth = TOTALS.includes(count) ? 0 : 12 + (43 * value) / events;
    const title = `${Math.round((100 * value) / events)}% of ${counted(events, "event")}. Click for the lines.`;
    return button(".cell.figure", figure(value), title, () => choose({ key, count }), {
      style: { "--hl-warmth": `${warmth}%` },
      "data-count": count,
      "aria-pressed": chosen?.key === key && chosen.count === count,
    });
  }

  function choose(which) {
    chosen = { ...which, isFresh: true };
    behind.reset(askLines);
    places.table.element.hidden = false;
    places.table.reveal(0);
    table.drawAnew();
  }

  const box = (label, placeholder, oncommit) =>
    pathInput(cursor, { label, placeholder, oncommit, isBy: label === "By" });
  const field = box("Field", "rate_limit_info", (path) => save(model, { field: path }));
  const groups = [];
  const groupBoxes = el("span.boxes");
  const commitGroups = () =>
    save(model, { by: groups.map(({ input }) => input.value.trim()).filter(Boolean) });

  function refresh() {
    const asked = question();
    while (groups.length <= asked.by.length) {
      groups.push(box("By", groups.length ? "and by…" : ".type", commitGroups));
      groupBoxes.append(groups.at(-1).element);
    }
    field.input.value = asked.field;
    groups.forEach(({ input, element }, at) => {
      input.value = asked.by[at] ?? "";
      element.hidden = at > asked.by.length;
    });
    chosen = null;
    behind.reset(null);
    places.table.element.hidden = true;
    fill(message, asked.field ? "Counting…" : INVITATION);
    describe({});
    pages.reset(asked.field ? askCounts : null);
    table.setColumns([]);
    table.reveal(0);
  }

  /** The old rows stay until the new ones come, and so does the chosen cell. */
  function recount() {
    if (model.get("field")) pages.reset(askCounts, { grown: true });
    if (chosen) behind.reset(askLines, { grown: true });
    table.draw();
    places.table.draw();
  }

  model.on("change:_data_version", recount);
  model.on("change:field", refresh);
  model.on("change:by", refresh);
  refresh();
  return {
    form: el("span.boxes", null, field.element, el("span.dim", null, "by"), groupBoxes),
    body: el(".results", null, message, table.element, places.table.element),
  };
}
