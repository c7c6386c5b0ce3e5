// A rule against the truth, with each misfire one click from its line.

import { counted, el, figure, fill } from "./dom.js";
import { Pages } from "./pages.js";
import { placesTable } from "./places.js";
import { save } from "./sync.js";

const EXAMPLES = {
  rule: "rate_limit_info.resetsAt IS NOT NULL",
  truth: "@ending = 'usage_limit'",
  where: "@agent = 'claude-code'",
};
const SETTINGS = [...Object.keys(EXAMPLES), "at"];
const INVITATION = "Type a rule, and the truth that it should tell, as SQL conditions on paths.";

/** `showCall(python)` offers the call that gives the same table. */
export function audit({ model, cursor }, showCall) {
  const message = el(".empty.message");
  const outcomes = el(".outcomes");
  const misfires = new Pages((problem) => fill(message, problem.message));
  const places = placesTable(cursor, misfires, {
    empty: () => "No misfires.",
    onpage: ({ table, summary, count, python }) => {
      const [hit, falseAlarm, miss, quiet] = table.map(outcome);
      const title = (label) => el("span.dim", null, label);
      const grid = [
        ["", "truth", "not truth"].map(title),
        title("fired"),
        hit,
        falseAlarm,
        title("quiet"),
        miss,
        quiet,
      ];
      fill(outcomes, el("b", null, summary), el(".matrix", null, grid));
      places.entitle(counted(count, "misfire"));
      fill(message);
      showCall(python);
    },
  });

  const commit = () =>
    save(model, Object.fromEntries([...inputs, at].map(({ name, value }) => [name, value.trim()])));
  const inputs = Object.entries(EXAMPLES).map(([name, example]) =>
    el("input", {
      name,
      placeholder: example,
      spellcheck: false,
      "aria-label": name,
      onchange: commit,
    }),
  );
  const choices = [
    el("option", { value: "event" }, "per event"),
    el("option", { value: "ending" }, "at the ending"),
  ];
  const at = el("select", { name: "at", "aria-label": "at", onchange: commit }, choices);

  function refresh() {
    const asked = Object.fromEntries(SETTINGS.map((name) => [name, model.get(name)]));
    for (const control of [...inputs, at]) control.value = asked[control.name];
    const isComplete = asked.rule && asked.truth;
    fill(message, isComplete ? "Counting…" : INVITATION);
    fill(outcomes);
    showCall(null);
    misfires.reset(isComplete ? (start) => cursor.ask("audit", { ...asked, start }) : null);
    places.table.reveal(0);
  }

  for (const name of SETTINGS) model.on(`change:${name}`, refresh);
  refresh();
  const labelled = (input) => el("span.condition", null, el("span.dim", null, input.name), input);
  return {
    form: el("span.boxes.conditions", null, inputs.map(labelled), at),
    body: el(".results", null, message, outcomes, places.table.element),
  };
}

function outcome({ fired, truth, outcome: name, count }) {
  const isWrong = fired !== truth && count > 0;
  return el("span.tally", { "data-wrong": isWrong }, el("b", null, figure(count)), ` ${name}`);
}
