// Problems and results in words, and a sign that Python is taking its time.

import { button, el, fill, takeFocus } from "./dom.js";

export function notice({ cursor, kernel }) {
  const element = el(".notice", { hidden: true, role: "alert" });
  const waiting = el(".waiting", { hidden: true }, el("span.spinner"), "Waiting for the kernel…");
  const dismiss = () => {
    takeFocus(element);
    element.hidden = true;
  };
  let outlastsMoves = false;

  cursor.on("notice", ({ text, isProblem = false, stays = false }) => {
    fill(element, el(".said.grow", null, text), button(".quiet", "✕", "Dismiss", dismiss));
    element.dataset.severity = isProblem ? "error" : "info";
    element.hidden = false;
    outlastsMoves = stays;
  });
  cursor.on("moment", () => (element.hidden ||= !outlastsMoves));
  kernel.addEventListener("slow", () => (waiting.hidden = !kernel.isSlow));
  return [element, waiting];
}
