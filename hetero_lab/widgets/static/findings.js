// Findings: as a table, and in full where the cursor is on one.

import { button, el, severitySign } from "./dom.js";
import { sessionTable } from "./session-table.js";
import { text } from "./table.js";

const COLUMNS = [
  ["Finding", "minmax(130px, 0.3fr)"],
  ["Layer", "76px"],
  ["Line", "52px", { right: true }],
  ["Evidence, and what to check", "minmax(0, 1fr)"],
  ["", "64px"],
];

export function findings({ cursor }) {
  return sessionTable(cursor, "findings", {
    columns: COLUMNS,
    rowHeight: 40,
    cells: (row) => [
      el("b", null, severitySign(row.severity), row.code),
      text(row.layer),
      text(row.line, ".figure"),
      el("span.stack", null, text(row.message), text(row.hint, ".dim")),
      el("span", null, fixtureButton(row, cursor)),
    ],
    pick: (row) =>
      row.line
        ? cursor.goTo(row.line)
        : cursor.emit("notice", { text: `${row.message}\n${row.hint}` }),
    isCurrent: (row) => row.line === cursor.moment?.line,
    empty: () => "No findings.",
  }).table.element;
}

export function findingDetails(finding, cursor) {
  const { severity, code, layer, message, hint } = finding;
  const title = [severitySign(severity), el("b", null, code), el("span.dim.grow", null, layer)];
  return el(
    ".finding",
    { "data-severity": severity },
    el(".byline", null, title, fixtureButton(finding, cursor)),
    el(".said", null, message),
    el(".dim", null, hint),
  );
}

function fixtureButton({ code, line, severity }, cursor) {
  // Python writes one fixture for a finding, however often it is asked.
  const write = async () => {
    const { session } = cursor;
    cursor.emit("notice", { text: `Minimising the trace for ${code}…`, stays: true });
    const answer = await cursor.ask("fixture", { code, line });
    const text = session === cursor.session ? answer : `For ${session}:\n${answer}`;
    cursor.emit("notice", { text, stays: true });
  };
  const title = "Write a minimal scrubbed trace and a failing test, under fixtures/";
  return (
    line && severity !== "info" && button("", "Fixture", title, () => write().catch(cursor.report))
  );
}
