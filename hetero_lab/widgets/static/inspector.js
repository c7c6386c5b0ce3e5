// The record under the cursor, with its findings, and its events or a chat row.

import { button, counted, el, figure, fill, onlyIfChanged, press } from "./dom.js";
import { findingDetails } from "./findings.js";
import { stopsTailing } from "./sync.js";
import { tree } from "./tree.js";

export function inspector({ cursor, commands }) {
  let isUntouched = false;
  const [recordTitle, otherTitle] = [el("span.grow"), el("span.grow")];
  const [record, other] = [0, 1].map(() => el(".inspected", { tabIndex: -1 }));
  const hint = "The line as it is in the file (r)";
  const untouched = button(".quiet", "as in the file", hint, () => commands.untouched());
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

  function event({ seq, name, detail, tone, placed, tree: root }, _, all) {
    const source = { kind: "event", record: cursor.moment.record, key: seq };
    const where = placed ? "" : " · no line of its own";
    const title = el(
      "summary",
      null,
      el("b", null, `${name} ${detail}`.trim()),
      el("span.dim", null, ` seq ${seq}${where}`),
    );
    return el(
      "details",
      { open: all.length === 1 || tone !== "minor" },
      title,
      el(".branch", null, tree(root, source, cursor)),
    );
  }

  // What has not changed is left alone, with its scroll position and whatever was opened in it.
  const drawRecord = onlyIfChanged(({ record: at, line, file, bytes, tree: root }) => {
    press(untouched, isUntouched);
    const about = [`Line ${line}`, counted(bytes, "byte"), file].filter(Boolean);
    fill(recordTitle, line ? about.join(" · ") : "No line");
    recordTitle.title = cursor.session;
    const parsed = () => tree(root, { kind: "record", record: at }, cursor, commands.tabulate);
    fill(record, root && (isUntouched ? fetched({ kind: "text", record: at }) : parsed()));
    record.scrollTop = 0;
  });

  const drawOther = onlyIfChanged(({ record, rowId, view, events, moreEvents, ...rest }) => {
    const count = rest.findings.length + rest.moreFindings;
    const findings = [
      rest.findings.map((finding) => findingDetails(finding, cursor)),
      rest.moreFindings > 0 && el(".empty", null, `${rest.moreFindings} more are under Findings.`),
    ];
    if (rowId) {
      fill(otherTitle, `Bubble ${rowId}`);
      fill(other, findings, fetched({ kind: "row", record, key: rowId, view }));
    } else {
      const all = counted(events.length + moreEvents, "event");
      fill(otherTitle, count > 0 && `${counted(count, "finding")} · `, all);
      const more = moreEvents > 0 && `${figure(moreEvents)} more are in t.adapted.`;
      fill(other, findings, events.map(event), more && el(".empty", null, more));
    }
    other.scrollTop = 0;
  });

  function draw() {
    const { moment, session, rowId, view } = cursor;
    const { record, line, file, bytes, tree, findings, moreFindings, events, moreEvents } = moment;
    const bubble = rowId && moment.chat?.bubbles.find((data) => JSON.parse(data).id === rowId);
    element.hidden = false;
    drawRecord({ session, record, line, file, bytes, tree, isUntouched });
    drawOther({ session, record, rowId, view, bubble, findings, moreFindings, events, moreEvents });
  }

  stopsTailing(element, cursor);
  cursor.on("moment", draw);
  return element;
}
