// Tests a rule against the truth. Each misfire is one click from its line.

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
const INVITATION = "Type a rule, and as the truth a condition that says when the rule should fire.";

/** `describe(answer)` shows the warnings of an answer, and the call that gives it. */
export function audit({ model, cursor }, describe) {
  const message = el(".empty.message");
  const outcomes = el(".outcomes");
  const misfires = new Pages((problem) => fill(message, problem.message));
  const places = placesTable(cursor, misfires, {
    empty: () => "No misfires.",
    onpage: (answer) => {
      const { table, summary, count } = answer;
      at.value = answer.at;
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
      describe(answer);
    },
  });

  const typed = () => Object.fromEntries(inputs.map(({ name, value }) => [name, value.trim()]));
  const commit = () => save(model, typed());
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
  // Until the user chooses, Python does: a truth about @ending is tested at the ending.
  const chooseAt = () => save(model, { ...typed(), at: at.value });
  const at = el("select", { "aria-label": "at", onchange: chooseAt }, choices);
  const question = () => Object.fromEntries(SETTINGS.map((name) => [name, model.get(name)]));
  const isComplete = () => model.get("rule") && model.get("truth");
  const ask = (start) => cursor.ask("audit", { ...question(), start });

  function refresh() {
    for (const input of inputs) input.value = model.get(input.name);
    at.value = model.get("at") ?? at.value;
    fill(message, isComplete() ? "Counting…" : INVITATION);
    fill(outcomes);
    describe({});
    misfires.reset(isComplete() ? ask : null);
    places.table.reveal(0);
  }

  for (const name of SETTINGS) model.on(`change:${name}`, refresh);
  model.on("change:_data_version", () => {
    if (isComplete()) misfires.reset(ask, { grown: true });
    places.table.draw();
  });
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
