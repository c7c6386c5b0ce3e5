// A field against the states that it occurs in, with the lines behind each cell.

import { button, counted, el, figure, fill } from "./dom.js";
import { Pages } from "./pages.js";
import { pathInput } from "./path-input.js";
import { placesTable } from "./places.js";
import { save } from "./sync.js";
import { Table, text } from "./table.js";

const TOTALS = ["events", "sessions"]; // no share of anything, so no heat
const INVITATION = "Choose a field, or click a key in the inspector.";

/** `showCall(python)` offers the call that gives the same table. */
export function heat({ model, cursor }, showCall) {
  const message = el(".empty.message");
  const complain = (problem) => fill(message, problem.message);
  const [pages, behind] = [new Pages(complain), new Pages(complain)];
  const question = () => ({ field: model.get("field"), by: model.get("by") });
  let chosen = null;

  const places = placesTable(cursor, behind, {
    onpage: ({ count, rows }) => {
      places.entitle(`${counted(count, "line")}: ${chosen.count}`);
      if (chosen.isFresh && rows.length) cursor.open(rows[0].session, rows[0].line);
      chosen.isFresh = false;
    },
  });
  const table = new Table("heat", pages, {
    cells: (row, index) => [
      row.labels.map((label) =>
        label === null ? text("(absent)", ".nothing") : text(label || '""'),
      ),
      row.counts.map((value, at) => cell(index, pages.latest.counts[at], value, row.counts[0])),
    ],
    onpage: ({ groups, counts, python }) => {
      const figures = counts.map((name) => [name, "minmax(60px, 0.25fr)", { right: true }]);
      table.setColumns([
        ...groups.map((name) => [name, "minmax(0, 1fr)", { hint: name }]),
        ...figures,
      ]);
      fill(message);
      showCall(python);
    },
  });

  function cell(row, count, value, events) {
    if (!value || count === "sessions")
      return text(figure(value), value ? ".figure" : ".figure.nothing");
    const warmth = TOTALS.includes(count) ? 0 : 12 + (43 * value) / events;
    const title = `${Math.round((100 * value) / events)}% of ${counted(events, "event")}. Click for the lines.`;
    return button(".cell.figure", figure(value), title, () => choose({ row, count }), {
      style: { "--hl-warmth": `${warmth}%` },
      "data-count": count,
      "aria-pressed": chosen?.row === row && chosen.count === count,
    });
  }

  function choose(which) {
    chosen = { ...which, isFresh: true };
    const asked = { ...question(), ...which };
    behind.reset((start) => cursor.ask("behind", { ...asked, start }));
    places.table.element.hidden = false;
    places.table.reveal(0);
    table.drawAnew();
  }

  const box = (label, placeholder, oncommit) => pathInput(cursor, { label, placeholder, oncommit });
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
    places.table.element.hidden = true;
    fill(message, asked.field ? "Counting…" : INVITATION);
    showCall(null);
    pages.reset(asked.field ? (start) => cursor.ask("heat", { ...asked, start }) : null);
    table.setColumns([]);
    table.reveal(0);
  }

  model.on("change:field", refresh);
  model.on("change:by", refresh);
  refresh();
  return {
    form: el("span.boxes", null, field.element, el("span.dim", null, "by"), groupBoxes),
    body: el(".results", null, message, table.element, places.table.element),
  };
}
