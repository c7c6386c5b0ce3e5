// The search box, with the count of matches, and their highlight wherever they are on screen.

import { el, enter, figure, fill, onEnter } from "./dom.js";

const MOST_PAINTED = 2000;

export function searchBox({ cursor, commands }) {
  const box = el("input.search-box", { placeholder: "Search (/)", "aria-label": "Search" });
  const count = el("span.matches", { role: "status" });
  const clear = () => cursor.emit("match", { text: "" });

  commands.search = () => enter(box);
  commands.match = (backwards) =>
    box.value.trim() ? cursor.search(box.value, backwards) : enter(box);
  onEnter(box, (event) => box.value.trim() && commands.match(event.shiftKey));
  box.oninput = clear;
  cursor.on("session", ({ grown }) => grown || clear());
  cursor.on("match", ({ text, match }) => {
    const found = match ? `${figure(match.number)} of ${figure(match.count)}` : "no match";
    // The match may lie in a part of a long text that no pane shows.
    const around = match && el("span.excerpt", { title: match.excerpt }, match.excerpt);
    fill(count, text && [around, el(match ? "b" : "b.unusual", null, found)]);
  });
  return [count, box];
}

/** The browser paints the ranges, so the page's text is never touched. */
export function highlightMatches(root, { cursor, signal }) {
  if (!CSS.highlights) return;
  if (!CSS.highlights.has("hl-match")) CSS.highlights.set("hl-match", new Highlight());
  const highlight = CSS.highlights.get("hl-match");
  let pattern = null;
  let ranges = [];
  let frame;

  function paint() {
    for (const range of ranges) highlight.delete(range);
    ranges = [];
    const walker = document.createTreeWalker(root, NodeFilter.SHOW_TEXT);
    while (pattern && ranges.length < MOST_PAINTED && walker.nextNode()) {
      const node = walker.currentNode;
      for (const { index, 0: text } of node.data.matchAll(pattern)) {
        const range = new Range();
        range.setStart(node, index);
        range.setEnd(node, index + text.length);
        if (ranges.push(range) >= MOST_PAINTED) break;
      }
    }
    for (const range of ranges) highlight.add(range);
  }

  const repaint = () => {
    cancelAnimationFrame(frame);
    frame = requestAnimationFrame(paint);
  };
  const observer = new MutationObserver(repaint);
  const take = (text) => {
    const words = text.trim().replace(/[\\^$.*+?()[\]{}|/]/g, "\\$&");
    pattern = words && new RegExp(words.replace(/\s+/g, "\\s+"), "giu");
    if (pattern) observer.observe(root, { childList: true, subtree: true });
    else observer.disconnect();
    repaint();
  };
  cursor.on("match", ({ text }) => take(text));
  signal.addEventListener("abort", () => take(""));
}
