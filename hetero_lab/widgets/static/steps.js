// Each turn with its steps and requests: why a step is one, and its output tokens.

import { el, figure, withShortIds } from "./dom.js";
import { sessionTable } from "./session-table.js";
import { text } from "./table.js";

const tokens = (title, hint) => [title, "52px", { right: true, hint }];
const COLUMNS = [
  ["Step", "56px"],
  ["Scope", "minmax(36px, 0.4fr)"],
  ["Lines", "minmax(64px, 0.4fr)"],
  ["State", "78px"],
  ["Why it begins, or how the turn ended", "minmax(0, 3fr)"],
  tokens("Echoed", "Output tokens that are repeated on a step's lines before the count is final"),
  tokens("Tokens", "Output tokens of a step; or of a turn, as the line that ends it says"),
  tokens(
    "Sum",
    "Output tokens of the main steps of this turn, added up. +? marks steps without a count",
  ),
];
const USUAL = ["complete", "completed", "allowed", "answered"];

export function steps({ cursor }) {
  const name = ({ kind, number }) => `${kind} ${figure(number)}`;
  return sessionTable(cursor, "steps", {
    columns: COLUMNS,
    rowHeight: 30,
    cells: (row) => [
      text(name(row)),
      text(row.scope),
      text(row.last ? `${row.first}–${row.last}` : row.first, ".dim"),
      text(row.state, USUAL.includes(row.state) ? ".dim" : ".unusual"),
      el("span.two-lines", { title: row.why }, withShortIds(row.why)),
      text(figure(row.echoed), ".figure.dim"),
      text(figure(row.tokens), ".figure"),
      text(row.sum, ".figure"),
    ],
    rowProperties: (row) => ({ "data-kind": row.kind }),
    pick: (row) => cursor.goTo(row.first),
    current: () => cursor.moment.stepRow,
    isCurrent: (_, index) => index === cursor.moment?.stepRow,
    empty: () => "No steps are known.",
  }).table.element;
}
