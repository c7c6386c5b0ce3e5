// A JSON value as a tree. What Python left out of it is one click away.

import { button, copyButton, counted, el, figure, fill, replace } from "./dom.js";

const IMAGE_SHOWN_UP_TO = 2_000_000; // characters of base64

/** `source` tells Python which value this is. With `tabulate`, keys can be clicked. */
export function tree(root, source, cursor, tabulate) {
  const fetch = (question, pointer, start) => cursor.ask(question, { source, pointer, start });
  const lazily = (label, act) => lazyLink(label, act, cursor);

  function children(node, pointer, path, start = 0) {
    const loaded = node.children ?? [];
    const rows = loaded.map((child, at) =>
      entry(child, [...pointer, start + at], path + child.step),
    );
    const end = start + loaded.length;
    if (end < node.size) {
      const more = async (link) =>
        replace(link, children(await fetch("more", pointer, end), pointer, path, end));
      rows.push(lazily(`Show ${figure(node.size - end)} more`, more));
    }
    return rows;
  }

  function entry(node, pointer, dottedPath) {
    const path = dottedPath.replace(/^\./, "");
    const key = tabulate
      ? button(".key", node.key, `Tabulate ${path}`, () => tabulate(path))
      : el("span.key", { title: path }, node.key);
    const isLeaf = node.text !== undefined || !node.size;
    if (isLeaf) return el(".entry", { "data-path": path }, key, leaf(node, pointer));
    const size = node.type === "array" ? `[${figure(node.size)}]` : `{${figure(node.size)}}`;
    const title = el("summary.entry", { "data-path": path }, key, el("span.dim", null, size));
    const inner = el(".branch", null, children(node, pointer, dottedPath));
    const branch = el("details", { open: Boolean(node.children) }, title, inner);
    if (!node.children)
      branch.addEventListener("toggle", () => inner.firstChild.click(), { once: true });
    return branch;
  }

  function leaf(node, pointer) {
    if (node.type === "array" || node.type === "object") {
      return el("span.literal", null, node.type === "array" ? "[]" : "{}");
    }
    if (node.type === "literal") return el("span.literal", null, node.text);
    if (node.image) return picture(node, pointer);
    const isBare = !pointer.length; // a file's text, or the untouched line
    return el(
      isBare ? "span.bare" : "span.string",
      null,
      node.text,
      leftOut(cursor, { source, pointer, start: node.shown, end: node.size }),
    );
  }

  function picture(node, pointer) {
    const size = `${counted(node.size, "character")} of base64`;
    const frame = el("span");
    const show = async () => {
      const { format, base64 } = await fetch("image", pointer);
      const src = `data:image/${format};base64,${base64}`;
      fill(frame, el("img.picture", { src, alt: `An image, ${size}`, title: size }));
    };
    const asText = () => fill(frame, leaf({ ...node, image: false }, pointer));
    if (node.size <= IMAGE_SHOWN_UP_TO) show().catch(asText);
    return fill(
      frame,
      lazily(`Show image (${size})`, () => show().catch(asText)),
    );
  }

  const element = el(
    ".tree",
    null,
    root.children?.length ? children(root, [], "") : leaf(root, []),
  );
  for (const kind of ["pointerover", "focusin"]) element.addEventListener(kind, offerCopy);
  return element;
}

/** A second click does nothing while the first is being answered. */
export function lazyLink(label, act, cursor) {
  let isBusy = false;
  const link = button(".link", label, null, async () => {
    if (isBusy) return;
    isBusy = true;
    await act(link).catch(cursor.report);
    isBusy = false;
  });
  return link;
}

/** A link to the characters of a text from `start` to `end`. `source` may be a function. */
export function leftOut(cursor, { source, pointer = [], start, end }, noun = "more character") {
  const show = async (link) => {
    const asked = { source: source.call?.() ?? source, pointer, start, end };
    const { text, shown } = await cursor.ask("more", asked);
    replace(link, text, text && leftOut(cursor, { source, pointer, start: shown, end }));
  };
  return start < end && lazyLink(`… ${counted(end - start, noun)} …`, show, cursor);
}

/** Made when wanted: a button on every entry would slow each key. */
function offerCopy({ target }) {
  const entry = target.closest(".hl-entry");
  if (!entry || entry.querySelector(".hl-copy")) return;
  entry.append(copyButton("copy path", entry.dataset.path, entry.dataset.path));
}
