// Each tool call, with a mark for each hop from the wire to the app.

import { button, counted, el, press } from "./dom.js";
import { sessionTable } from "./session-table.js";
import { save } from "./sync.js";
import { text } from "./table.js";

const HOPS = {
  "raw call": ["Call", "The call, on the wire"],
  announced: ["Shown", "The adapter announced it"],
  "row created": ["Row", "Its row was created"],
  "raw result": ["Result", "The result, on the wire"],
  "adapted result": ["Passed", "The adapter passed the result on"],
  "row filled": ["Filled", "Its row was filled, and its message links to it"],
};
const WORDS = { missing: "none", wrong: "wrong", extra: "none" };
const SIGNS = { ok: "✓", missing: "✗", wrong: "✗", extra: "▲", unknown: "·" };

export function calls({ model, cursor }) {
  const isFiltered = () => model.get("broken_only");
  const filter = button(".quiet", "broken only", "Only calls with a missing or wrong hop", () =>
    save(model, { broken_only: !isFiltered() }),
  );

  function hop(row, { state, line, note }, index) {
    const name = pages.latest.hops[index];
    if (!line) {
      const title = note || "Not checked, or not expected";
      return el("span.hop", { "data-state": state, title }, SIGNS[state]);
    }
    const title = `${note || HOPS[name][1]}, line ${line}`;
    const go = () => cursor.goTo(line, name.startsWith("row") ? row.row : null);
    const label = `${SIGNS[state]} ${WORDS[state] ?? line}`;
    return button(".hop", label, title, go, { "data-state": state });
  }

  /** A hop that nobody compared has not been found to hold. */
  function noneBroken() {
    const { complete, unchecked } = pages.latest;
    if (!complete && !unchecked) return "No tool calls.";
    if (unchecked)
      return `None is broken, but ${counted(unchecked, "call")} could not be fully checked.`;
    return cursor.overview.status === "holds"
      ? "Every call has all its hops."
      : "No call so far has a broken hop. The verdict above says what is wrong or not checked.";
  }

  const inputTitle = el("span.split", null, "Input, or what is wrong", filter);
  const { table, pages, refresh } = sessionTable(cursor, "calls", {
    given: () => ({ broken: isFiltered() }),
    rowHeight: 30,
    onpage: ({ hops }) => {
      const width = `${Math.max(String(cursor.overview.lastLine).length * 8 + 20, 54)}px`;
      table.setColumns([
        ["Tool", "minmax(70px, 0.9fr)"],
        [inputTitle, "minmax(110px, 2fr)"],
        ["Scope", "minmax(36px, 0.4fr)"],
        ...hops.map((name) => [HOPS[name][0], width, { hint: HOPS[name][1] }]),
      ]);
    },
    cells: (row) => [
      el(
        "b",
        { title: row.call },
        row.name,
        row.outcome === "error" && el("span.dim", null, " failed"),
      ),
      text(row.why ?? row.gist, row.why ? ".two-lines" : ".dim"),
      text(row.scope),
      row.hops.map((data, index) => hop(row, data, index)),
    ],
    pick: (row) => cursor.goTo(row.hops.find(({ line }) => line)?.line),
    current: () => (isFiltered() ? null : cursor.moment.callRow),
    isCurrent: (row) => cursor.moment?.calls.includes(row.call),
    empty: noneBroken,
  });
  model.on("change:broken_only", () => {
    press(filter, isFiltered());
    refresh();
  });
  press(filter, isFiltered());
  return table.element;
}
