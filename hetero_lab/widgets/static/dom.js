// Elements are only ever built here, from nodes and strings: trace text cannot become markup.

/** `el("div.a.b", {title, onclick, "aria-label"}, ...children)`. Null and false are left out. */
export function el(selector, properties, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag || "div");
  element.className = classes.map((name) => `hl-${name}`).join(" ");
  for (const [name, value] of Object.entries(properties ?? {})) {
    if (value === undefined || value === null) continue;
    if (name === "style") {
      for (const [key, setting] of Object.entries(value)) element.style.setProperty(key, setting);
    } else if (name.includes("-")) element.setAttribute(name, value);
    else element[name] = value;
  }
  element.append(...present(children));
  return element;
}

const present = (children) => children.flat(Infinity).filter((child) => child || child === 0);

/** Children that stay are not touched, so the browser need not lay them out again. */
export function fill(parent, ...children) {
  const wanted = present(children);
  const staying = new Set(wanted);
  for (const child of [...parent.childNodes]) {
    if (staying.has(child)) continue;
    // Otherwise the focus would fall to the page, and the next key go to the notebook.
    if (child.contains(document.activeElement)) takeFocus(parent);
    child.remove();
  }
  let next = parent.firstChild;
  for (const child of wanted) {
    if (child === next) next = next.nextSibling;
    else if (next) next.before(child);
    else parent.append(child);
  }
  return parent;
}

/** For a link that gives way to what it stood for. */
export function replace(element, ...children) {
  if (element.contains(document.activeElement)) takeFocus(element);
  element.replaceWith(...present(children));
}

/** Draws only when the data has changed, so that a click or a selection under way is not lost. */
export function onlyIfChanged(draw) {
  let drawn;
  return (data) => {
    const spelt = JSON.stringify(data);
    if (spelt !== drawn) draw(data);
    drawn = spelt;
  };
}

/** Back to the widget that holds this element, where the keys work. */
export function takeFocus(element) {
  element.closest(".hl-root")?.focus({ preventScroll: true });
}

/** A click does not also count as one on the row around it. */
export function button(selector, label, title, act, properties) {
  const onclick = (event) => {
    event.stopPropagation();
    act(event);
  };
  return el(`button${selector}`, { type: "button", title, onclick, ...properties }, label);
}

export function enter(box) {
  box.focus();
  box.select();
}

/** Enter hands the keys back to the widget. */
export function onEnter(box, act) {
  box.onkeydown = (event) => {
    if (event.key !== "Enter" || event.isComposing) return;
    event.stopPropagation();
    takeFocus(box);
    act(event);
  };
}

export function press(element, isPressed) {
  element.setAttribute("aria-pressed", Boolean(isPressed));
}

export function copyButton(label, title, text) {
  const element = button(".quiet.copy", label, title, async () => {
    const copied = await navigator.clipboard?.writeText(text).then(
      () => true,
      () => false,
    );
    if (!copied) window.prompt("Copy this:", text);
    fill(element, "copied");
    setTimeout(() => fill(element, label), 1200);
  });
  return element;
}

export const figure = (number) => number?.toLocaleString("en-US") ?? "";

export const counted = (number, noun) => `${figure(number)} ${noun}${number === 1 ? "" : "s"}`;

/** Long ids keep their prefix and their end, which is enough to tell them apart. */
export const withShortIds = (text) =>
  text
    .replace(/\b([a-z]+_)\w{16,}(\w{6})\b/g, "$1…$2")
    .replace(/\b[\da-f]{8}(?:-[\da-f]{4}){3}-[\da-f]{6}([\da-f]{6})\b/g, "…$1");

const SIGNS = { error: "✗", warning: "▲", info: "●" };

export const severitySign = (severity) =>
  el("span.sign", { title: severity, "data-severity": severity }, SIGNS[severity]);
