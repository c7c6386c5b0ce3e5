// A box for a path, which offers the paths that occur in the traces.

import { el, figure, fill } from "./dom.js";

export function pathInput(cursor, { isBy, label, placeholder, oncommit }) {
  let options = [];
  let highlighted = -1;
  let edits = 0;
  const list = el(".popover.completions", { hidden: true, role: "listbox" });
  const input = el("input", {
    placeholder,
    spellcheck: false,
    role: "combobox",
    "aria-label": label,
    oninput: () => complete().catch(cursor.report),
    onclick: () => complete().catch(cursor.report),
    onblur: () => commit(input.value),
    onkeydown,
  });

  async function complete() {
    const ticket = ++edits;
    const found = await cursor.ask("complete", { text: input.value, by: isBy });
    if (ticket !== edits) return;
    [options, highlighted] = [found, -1];
    draw();
  }

  function draw() {
    list.hidden = !options.length;
    fill(list, options.map(option));
    list.children[highlighted]?.scrollIntoView({ block: "nearest" });
  }

  function option({ path, events, about }, index) {
    const onmousedown = (event) => {
      event.preventDefault(); // or the box would first commit what is half typed
      commit(path);
    };
    const details = [el("span.dim.grow", null, about), el("span.dim", null, figure(events))];
    const properties = { role: "option", "aria-current": index === highlighted, onmousedown };
    return el(".byline", properties, el("span", null, path), details);
  }

  function commit(path) {
    edits++;
    [options, highlighted] = [[], -1];
    draw();
    input.value = path.trim();
    oncommit(input.value);
  }

  function onkeydown(event) {
    const by = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (event.key === "Enter") commit(options[highlighted]?.path ?? input.value);
    else if (event.key === "Escape" && options.length) {
      options = [];
      draw();
    } else if (by && options.length) {
      highlighted =
        (Math.max(highlighted, -Math.max(by, 0)) + by + options.length) % options.length;
      draw();
    } else if (by) complete().catch(cursor.report);
    else return;
    event.preventDefault();
    event.stopPropagation();
  }

  return { element: el("span.path-input", null, input, list), input };
}
