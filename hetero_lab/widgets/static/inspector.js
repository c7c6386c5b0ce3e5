// The record under the cursor, with its findings, and its events or a chat row.

import { button, counted, el, figure, fill, press } from "./dom.js";
import { findingDetails } from "./findings.js";
import { tree } from "./tree.js";

const ACCOMPANYING = /^tool_start|^\w+_end\b/; // these repeat another event, and start closed

export function inspector({ cursor, commands }) {
  let isUntouched = false;
  const [recordTitle, otherTitle] = [el("span"), el("span")];
  const [record, other] = [0, 1].map(() => el(".inspected", { tabIndex: -1 }));
  const hint = "The line as it is in the file (r)";
  const untouched = button(".quiet", "untouched", hint, () => commands.untouched());
  const section = (name, head, body) => el(`.section.${name}`, null, el(".head", null, head), body);
  const element = el(
    ".inspector",
    { hidden: true },
    section("record", [recordTitle, untouched], record),
    section("outcome", otherTitle, other),
  );
  commands.untouched = () => {
    isUntouched = !isUntouched;
    draw();
  };

  /** For a value that does not come with the moment. */
  function fetched(source) {
    const place = el("");
    const show = (answer) => fill(place, tree(answer, source, cursor));
    cursor.ask("value", { source }).then(show, (problem) => fill(place, problem.message));
    return place;
  }

  function event({ seq, name, placed, tree: root }, _, all) {
    const source = { kind: "event", record: cursor.moment.record, key: seq };
    const where = placed ? "" : " · no line of its own";
    const title = el(
      "summary",
      null,
      el("b", null, name),
      el("span.dim", null, ` seq ${seq}${where}`),
    );
    return el(
      "details",
      { open: all.length === 1 || !ACCOMPANYING.test(name) },
      title,
      el(".branch", null, tree(root, source, cursor)),
    );
  }

  function draw() {
    const { moment, rowId, saved } = cursor;
    const at = { record: moment.record };
    element.hidden = false;
    press(untouched, isUntouched);
    fill(
      recordTitle,
      moment.line ? `Line ${moment.line} · ${counted(moment.bytes, "byte")}` : "No line",
    );
    recordTitle.title = cursor.session;
    const parsed = () => tree(moment.tree, { kind: "record", ...at }, cursor, commands.tabulate);
    fill(record, moment.tree && (isUntouched ? fetched({ kind: "text", ...at }) : parsed()));
    const findings = moment.findings.map((finding) => findingDetails(finding, cursor));
    if (rowId) {
      fill(otherTitle, `Row ${rowId}`);
      fill(other, findings, fetched({ kind: "row", ...at, key: rowId, saved }));
    } else {
      const events = counted(moment.events.length + moment.moreEvents, "event");
      fill(otherTitle, findings.length > 0 && `${counted(findings.length, "finding")} · `, events);
      const more = moment.moreEvents > 0 && `${figure(moment.moreEvents)} more are in t.adapted.`;
      fill(other, findings, moment.events.map(event), more && el(".empty", null, more));
    }
    record.scrollTop = other.scrollTop = 0;
  }

  cursor.on("moment", draw);
  return element;
}
