// The files beside stdout: arguments, stdin, stderr and the exit record.

import { el, fill } from "./dom.js";
import { tree } from "./tree.js";

export function spawn({ cursor }) {
  const element = el(".spawn", { tabIndex: -1 });
  let shownVersion = null;

  function file({ name, tree: root }) {
    const source = { kind: "file", key: name };
    const body = root.size === 0 ? el("span.dim", null, " is empty") : tree(root, source, cursor);
    return el(".file", null, el("b", null, name), body);
  }

  async function draw() {
    const version = cursor.overview?.version;
    if (!element.clientHeight || version === undefined || version === shownVersion) return;
    shownVersion = version;
    const files = await cursor.ask("spawn");
    const none = el(".empty", null, "This capture has no meta.json or other files beside it.");
    const column = (isMeta) =>
      el("", null, files.filter(({ name }) => isMeta === (name === "meta.json")).map(file));
    fill(element, files.length ? [column(false), column(true)] : none);
  }

  const redraw = () => draw().catch(cursor.report);
  cursor.on("session", redraw);
  new ResizeObserver(redraw).observe(element);
  return element;
}
