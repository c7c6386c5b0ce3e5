// Problems and results in words, and a sign that Python is taking its time.

import { button, el, fill, takeFocus } from "./dom.js";

export function notice({ cursor, kernel }) {
  const element = el(".notice", { hidden: true, role: "alert" });
  const waiting = el(".waiting", { hidden: true }, el("span.spinner"), "Waiting for the kernel…");
  const hide = () => {
    if (element.contains(document.activeElement)) takeFocus(element);
    element.hidden = true;
  };
  const gone = el(".gone", { hidden: true, role: "alert" });
  let outlastsMoves = false;

  cursor.on("notice", ({ text, isProblem = false, stays = false }) => {
    if (kernel.isGone) return;
    fill(element, el(".said.grow", null, text), button(".quiet", "✕", "Dismiss", hide));
    element.dataset.severity = isProblem ? "error" : "info";
    element.hidden = false;
    element.scrollIntoView({ block: "nearest" });
    outlastsMoves = stays;
  });
  cursor.on("moment", ({ stays }) => stays || cursor.isTailing || outlastsMoves || hide());
  cursor.on("session", ({ grown }) => grown || hide());
  cursor.on("stale", (isStale) => isStale && hide());
  kernel.addEventListener("slow", () => (waiting.hidden = !kernel.isSlow));
  kernel.addEventListener("gone", ({ detail }) => {
    fill(gone, detail).hidden = false;
    cursor.emit("stale", true);
  });
  return [element, waiting, gone];
}
