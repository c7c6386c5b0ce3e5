// The field explorer: a heat table, or the audit of a rule.

import { audit } from "./audit.js";
import { button, copyButton, el, fill, press } from "./dom.js";
import { heat } from "./heat.js";
import { save } from "./sync.js";

export function fields(context) {
  const { model, commands } = context;
  const mode = (label, hint, build) => {
    const call = el(".bar.call");
    const notes = el(".cautions", { role: "status" });
    const describe = ({ python, notes: texts = [], anyKey }) => {
      const tabulate = () => save(model, { field: anyKey });
      fill(
        notes,
        texts.map((text) => el(".caution", null, `▲ ${text}`)),
        anyKey && button(".quiet.any-key", `Count every key: ${anyKey}`, "* is any key", tabulate),
      );
      fill(
        call,
        python && [el("span.python", null, python), copyButton("copy", "Copy this call", python)],
      );
    };
    const { form, body } = build(context, describe);
    const self = { form, parts: [form, notes, body, call] };
    self.button = button(".quiet", label, hint, () => show(self));
    return self;
  };
  const modes = [
    mode("Tabulate", "Where a field is present, null or absent", heat),
    mode("Audit", "Test a rule against the truth", audit),
  ];
  const [tabulating, auditing] = modes;

  function show(chosen) {
    for (const each of modes) {
      press(each.button, each === chosen);
      for (const part of each.parts) part.hidden = each !== chosen;
    }
  }

  commands.tabulate = (path) => {
    save(model, { field: path, by: [] });
    show(tabulating);
    commands.tab?.("fields");
  };
  model.on("change:field", () => show(tabulating));
  model.on("change:rule", () => show(auditing));
  show(model.get("rule") ? auditing : tabulating);

  const bar = el(
    ".bar",
    null,
    modes.map((each) => each.button),
    modes.map((each) => each.form),
  );
  return el(
    ".fields",
    null,
    bar,
    modes.map((each) => each.parts.slice(1)),
  );
}
