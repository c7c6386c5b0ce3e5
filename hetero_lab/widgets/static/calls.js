// Each tool call, with a mark for each hop from the wire to its row.

import { button, el, press } from "./dom.js";
import { sessionTable } from "./session-table.js";
import { save } from "./sync.js";
import { text } from "./table.js";

const HOPS = [
  ["Call", "The call, on the wire"],
  ["Announced", "The adapter announced it"],
  ["Row", "Its row was created"],
  ["Result", "The result, on the wire"],
  ["Adapted", "The adapter passed the result on"],
  ["Filled", "Its row was filled, and linked from tools[]"],
];
const ROW_HOPS = [2, 5];
const WORDS = { missing: "none", wrong: "wrong" };
const SIGNS = { ok: "✓", missing: "✗", wrong: "✗", unknown: "·" };

export function calls({ model, cursor }) {
  const isFiltered = () => model.get("broken_only");
  const filter = button(".quiet", "broken only", "Only calls with a missing or wrong hop", () =>
    save(model, { broken_only: !isFiltered() }),
  );

  function hop(row, { state, line, note }, index) {
    if (!line) return el("span.hop", { "data-state": state, title: "Not known" }, SIGNS[state]);
    const title = `${HOPS[index][1]}: ${note || state}, line ${line}`;
    const go = () => cursor.goTo(line, ROW_HOPS.includes(index) ? row.row : null);
    const label = `${SIGNS[state]} ${WORDS[state] ?? line}`;
    return button(".hop", label, title, go, { "data-state": state });
  }

  const table = sessionTable(cursor, "calls", {
    given: () => ({ broken: isFiltered() }),
    columns: [
      ["Tool", "minmax(60px, 1.1fr)"],
      [el("span.split", null, "Input", filter), "minmax(130px, 2fr)"],
      ["Scope", "minmax(40px, 0.5fr)"],
      ...HOPS.map(([title, hint]) => [title, "72px", { hint }]),
    ],
    cells: (row) => [
      el(
        "b",
        { title: row.call },
        row.name,
        row.outcome === "error" && el("span.dim", null, " failed"),
      ),
      text(row.gist, ".dim"),
      text(row.scope),
      row.hops.map((data, index) => hop(row, data, index)),
    ],
    pick: (row) => cursor.goTo(row.hops.find(({ line }) => line)?.line),
    current: () => (isFiltered() ? null : cursor.moment.callRow),
    isCurrent: (row) => cursor.moment?.calls.includes(row.call),
    empty: () => (isFiltered() ? "Every call has all its hops." : "No tool calls."),
  });
  model.on("change:broken_only", () => {
    press(filter, isFiltered());
    table.refresh();
  });
  press(filter, isFiltered());
  return table.element;
}
