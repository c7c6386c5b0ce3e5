// The list of sessions, with search and filters.

import { counted, el, figure, fill, takeFocus } from "./dom.js";
import { Pages } from "./pages.js";
import { Table, text } from "./table.js";

const FILTERS = ["agent", "ending", "finding"];
const COLUMNS = [
  ["Session", "minmax(0, 3fr)"],
  ["Agent", "minmax(0, 1.3fr)"],
  ["Lines", "64px", { right: true }],
  ["Ending", "96px"],
  ["Verdict", "minmax(0, 1.3fr)"],
];
const verdict = ({ status, error }) =>
  error ? `✗ ${error}` : status === "holds" ? "✓ holds" : status;

export function sessionPicker(cursor) {
  const pages = new Pages(cursor.report);
  const search = el("input", { placeholder: "Search sessions", oninput: refresh });
  const selects = FILTERS.map((name) =>
    el("select", { name, "aria-label": name, onchange: refresh }),
  );
  const total = el("span.dim");
  let highlighted = 0;

  const table = new Table("sessions", pages, {
    columns: COLUMNS,
    cells: (row) => [
      text(row.session),
      text(row.agent),
      text(figure(row.lines), ".figure"),
      text(row.ending),
      el("span", { "data-status": row.status }, verdict(row)),
    ],
    pick: choose,
    isCurrent: (_, index) => index === highlighted,
    empty: () => "No session fits.",
    onpage: ({ count, choices }) => {
      fill(total, counted(count, "session"));
      for (const select of selects) offer(select, choices[select.name]);
    },
  });
  const bar = el(".bar", null, search, selects, total);
  const element = el(
    ".popover.picker",
    { hidden: true, tabIndex: -1, onkeydown },
    bar,
    table.element,
  );
  element.addEventListener("focusout", ({ relatedTarget }) => {
    // The session button closes it by its own click.
    if (!element.contains(relatedTarget) && !relatedTarget?.matches(".hl-session")) {
      setTimeout(() => (element.hidden ||= !element.contains(document.activeElement)));
    }
  });

  function refresh() {
    const filters = Object.fromEntries(selects.map((select) => [select.name, select.value]));
    const given = { text: search.value, ...filters };
    pages.reset((start) => cursor.ask("sessions", { start, ...given }));
    highlighted = 0;
    table.reveal(0);
  }

  function toggle() {
    if (!element.hidden) {
      takeFocus(element);
      element.hidden = true;
      return;
    }
    element.hidden = false;
    search.select();
    search.focus();
    refresh();
  }

  function choose(row) {
    toggle();
    cursor.open(row.session);
  }

  function onkeydown(event) {
    const by = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (event.key === "Escape") toggle();
    else if (event.target.matches("select")) return;
    else if (event.key === "Enter" && pages.row(highlighted)) choose(pages.row(highlighted));
    else if (by) {
      highlighted = Math.max(Math.min(highlighted + by, pages.count - 1), 0);
      table.reveal(highlighted);
    } else return;
    event.preventDefault();
    event.stopPropagation();
  }

  return { element, toggle };
}

function offer(select, choices) {
  const chosen = select.value;
  const option = ([value, count]) => el("option", { value }, `${value} (${figure(count)})`);
  fill(select, el("option", { value: "" }, `Any ${select.name}`), choices.map(option));
  select.value = chosen;
}
