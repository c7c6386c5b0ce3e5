// The tables under the panes, one at a time.

import { button, el, figure, fill, takeFocus } from "./dom.js";
import { save } from "./sync.js";

export const TABS = {
  steps: "Steps",
  calls: "Tool calls",
  fields: "Fields",
  findings: "Findings",
  spawn: "Spawn",
};

/** `views` has an element for each tab. */
export function tabs({ model, cursor, commands }, views) {
  commands.tab = (tab) => save(model, { tab });
  const entries = Object.entries(TABS).map(([name, title], index) => {
    const count = el("span.dim");
    const tab = button(".tab", [title, count], `(${index + 1})`, () => commands.tab(name), {
      role: "tab",
    });
    return { name, count, tab };
  });

  function draw() {
    for (const { name, tab } of entries) {
      const hadFocus = views[name].contains(document.activeElement);
      views[name].hidden = name !== model.get("tab");
      tab.setAttribute("aria-selected", !views[name].hidden);
      if (hadFocus && views[name].hidden) takeFocus(tab);
    }
  }

  model.on("change:tab", draw);
  cursor.on("session", () => {
    for (const { name, count } of entries) fill(count, figure(cursor.overview.counts[name]));
  });
  draw();
  const bar = el(
    ".tab-bar",
    { role: "tablist" },
    entries.map(({ tab }) => tab),
  );
  return el(".tabs", null, bar, Object.values(views));
}
