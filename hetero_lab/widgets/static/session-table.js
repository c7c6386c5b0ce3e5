// A table about the open session, which keeps up with the cursor.

import { Pages } from "./pages.js";
import { stopsTailing } from "./sync.js";
import { Table } from "./table.js";

/** `given()` adds to the question, and `current()` is the row to keep in view. */
export function sessionTable(cursor, question, { given, current, ...options }) {
  const pages = new Pages(cursor.report);
  const table = new Table(question, pages, options);
  const refresh = ({ grown = false } = {}) => {
    if (!cursor.session) return;
    const asked = { session: cursor.session, ...given?.() };
    pages.reset((start) => cursor.ask(question, { start, ...asked }), { grown });
    if (grown) table.draw();
    else table.reveal(0);
  };
  stopsTailing(table.element, cursor);
  cursor.on("session", refresh);
  cursor.on("moment", ({ stays, picked }) => {
    if (stays || picked) table.draw();
    else table.reveal(current?.());
  });
  return { table, pages, refresh };
}
