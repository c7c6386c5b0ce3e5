// Lines from any session, each one click from the cursor.

import { el } from "./dom.js";
import { Table, text } from "./table.js";

export function placesTable(cursor, pages, options) {
  const misfire = (row) => (row.fired === undefined ? "" : row.fired ? "false alarm" : "miss");
  const table = new Table("places", pages, {
    cells: (row) => [
      el("span.split", null, text(row.session), el("span.unusual", null, misfire(row))),
      text(row.line, ".figure"),
    ],
    pick: (row) => cursor.open(row.session, row.line),
    isCurrent: (row) => row.session === cursor.session && row.line === cursor.moment?.line,
    ...options,
  });
  const entitle = (title) =>
    table.setColumns([
      [title, "minmax(0, 1fr)"],
      ["Line", "56px", { right: true }],
    ]);
  cursor.on("moment", () => table.draw());
  return { table, entitle };
}
