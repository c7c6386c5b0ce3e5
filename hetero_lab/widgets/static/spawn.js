// The files beside stdout: arguments, stdin, stderr and the exit record.

import { el, fill, onlyIfChanged } from "./dom.js";
import { leftOut, tree } from "./tree.js";

export function spawn({ cursor }) {
  const element = el(".spawn", { tabIndex: -1 });
  let shownVersion = null;

  function file({ name, tree: root, earlier, end }) {
    const source = { kind: "file", key: name };
    let body = el("span.dim", null, " is empty");
    if (end) {
      const link = leftOut(cursor, { source, start: 0, end: earlier }, "earlier character");
      body = el(".tree.bare.log", { tabIndex: -1 }, link, end);
    } else if (root.size !== 0) body = tree(root, source, cursor);
    return el(".file", null, el("b", null, name), body);
  }

  const show = onlyIfChanged(({ files }) => {
    const none = el(".empty", null, "This capture has no meta.json or other files beside it.");
    const column = (isMeta) =>
      el("", null, files.filter(({ name }) => isMeta === (name === "meta.json")).map(file));
    fill(element, files.length ? [column(false), column(true)] : none);
    for (const log of element.querySelectorAll(".hl-log")) log.scrollTop = log.scrollHeight;
  });

  async function draw() {
    const { version, session } = cursor.overview ?? {};
    if (!element.clientHeight || version === undefined || version === shownVersion) return;
    shownVersion = version;
    show({ session, files: await cursor.ask("spawn") });
  }

  const redraw = () => draw().catch(cursor.report);
  cursor.on("session", redraw);
  new ResizeObserver(redraw).observe(element);
  return element;
}
