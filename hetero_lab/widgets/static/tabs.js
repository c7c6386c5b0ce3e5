// The inspector and the tables under the panes. On a small screen the inspector is a tab too.

import { button, el, fill, takeFocus } from "./dom.js";
import { save } from "./sync.js";

export const TABS = {
  steps: "Steps",
  calls: "Tool calls",
  fields: "Fields",
  findings: "Findings",
  spawn: "Spawn",
};

const SIDE_BY_SIDE_FROM = 1350; // pixels of width
const STACKED_FROM = 380; // pixels of height

/** `views` has an element for each tab. */
export function details({ model, cursor, commands }, inspector, views) {
  let isInspecting = model.get("tab") === "steps"; // unless the user asked for another tab
  const show = (inspecting) => {
    isInspecting = inspecting;
    draw();
  };
  commands.inspect = () => show(true);
  commands.tab = (tab) => {
    save(model, { tab });
    show(false);
  };
  const tab = (title, key, act) => button(".tab", title, `(${key})`, act, { role: "tab" });
  const inspectorTab = tab("Inspector", "i", commands.inspect);
  const entries = Object.entries(TABS).map(([name, title], index) => {
    const count = el("span.dim");
    return { name, count, tab: tab([title, count], index + 1, () => commands.tab(name)) };
  });
  const bar = el(".tab-bar", { role: "tablist" }, inspectorTab, ...entries.map(({ tab }) => tab));
  const place = el(".inspector-place", null, inspector);
  const element = el(".details", null, place, el(".tabs", null, bar, Object.values(views)));

  function draw() {
    const isTab = element.dataset.layout === "tabs";
    const chosen = isTab && isInspecting ? null : model.get("tab");
    const setShown = (view, isShown) => {
      if (!isShown && view.contains(document.activeElement)) takeFocus(view);
      view.hidden = !isShown;
    };
    for (const { name, tab } of entries) {
      setShown(views[name], name === chosen);
      tab.setAttribute("aria-selected", name === chosen);
    }
    setShown(place, !isTab || !chosen);
    inspectorTab.hidden = !isTab;
    inspectorTab.setAttribute("aria-selected", !chosen);
  }

  new ResizeObserver(() => {
    const { clientWidth, clientHeight } = element;
    const narrow = clientHeight < STACKED_FROM ? "tabs" : "stacked";
    if (clientWidth) element.dataset.layout = clientWidth < SIDE_BY_SIDE_FROM ? narrow : "beside";
    draw();
  }).observe(element);
  model.on("change:tab", () => show(false));
  cursor.on("moment", ({ picked }) => picked && cursor.rowId && show(true));
  cursor.on("session", () => {
    for (const { name, count } of entries) fill(count, cursor.overview.counts[name]);
  });
  draw();
  return element;
}
