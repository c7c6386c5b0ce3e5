// A table of any length, of which only the visible rows exist.

import { el, fill } from "./dom.js";

const ROW_HEIGHT = 22;
const TALLEST = 8_000_000; // browsers cap an element's height; past this, scrolling is scaled
const SPARE_ROWS = 2;

export class Table {
  #pages;
  #options;
  #head = el(".row.head", { role: "row" });
  #rows = el(".rows", { role: "rowgroup" });
  #spacer = el(".spacer", null, this.#rows);
  #scroller = el(".scroller", { tabIndex: -1 }, this.#spacer);
  #drawn = new Map(); // the visible elements, by their position and content
  #keys = new WeakMap();
  #columns = null;
  #height = 0;
  #wanted = null;

  /** `cells(row, index)` fills a row; `pick`, `isCurrent` and `rowProperties` are optional. */
  constructor(name, pages, options) {
    this.#pages = pages;
    this.#options = { rowHeight: ROW_HEIGHT, empty: () => "", ...options };
    const style = { "--hl-row": `${this.#options.rowHeight}px` };
    this.element = el(`.table.${name}`, { role: "table", style }, this.#head, this.#scroller);
    if (options.columns) this.setColumns(options.columns);
    pages.onchange = () => {
      options.onpage?.(pages.latest);
      this.draw();
    };
    this.#scroller.addEventListener("scroll", () => this.draw(), { passive: true });
    new ResizeObserver(() => {
      const wasHidden = !this.#height;
      const hasShrunk = this.#scroller.clientHeight < this.#height;
      this.#height = this.#scroller.clientHeight;
      const [current] = [...this.#drawn].find(([, row]) => row.ariaCurrent === "true") ?? [];
      if (current && hasShrunk && this.#height) this.#wanted ??= Number.parseInt(current, 10);
      options.onresize?.(wasHidden);
      this.draw();
    }).observe(this.#scroller);
  }

  get visibleRows() {
    return Math.ceil(this.#height / this.#options.rowHeight);
  }

  /** Each is `[title, CSS width, {right, hint}]`. */
  setColumns(columns) {
    const spelt = JSON.stringify(columns);
    if (spelt === this.#columns) return;
    this.#columns = spelt;
    this.#drawn.clear();
    this.element.style.setProperty("--hl-columns", columns.map(([, width]) => width).join(" "));
    const cell = ([title, , { right, hint } = {}]) =>
      el(right ? "span.figure" : "span", { role: "columnheader", title: hint }, title);
    fill(this.#head, columns.map(cell));
  }

  reveal(index) {
    this.#wanted = index ?? null;
    this.draw();
  }

  /** For when cells depend on more than their row. */
  drawAnew() {
    this.#drawn.clear();
    this.draw();
  }

  /** A hidden table asks for nothing. */
  draw() {
    if (!this.#height) return;
    const { rowHeight, empty } = this.#options;
    if (!this.#pages.latest) this.#pages.row(this.#wanted ?? 0);
    const { count, latest } = this.#pages;
    const full = count * rowHeight;
    this.#spacer.style.height = `${Math.min(full, TALLEST)}px`;
    const scale = full > TALLEST ? (full - this.#height) / (TALLEST - this.#height) : 1;
    if (latest && this.#wanted !== null) this.#scrollTo(this.#wanted * rowHeight, scale);
    const top = this.#scroller.scrollTop;
    const first = Math.max(Math.floor((top * scale) / rowHeight) - SPARE_ROWS, 0);
    const end = Math.min(first + this.visibleRows + 2 * SPARE_ROWS + 1, count);
    this.#rows.style.top = `${top - top * scale + first * rowHeight}px`;
    const before = this.#drawn;
    this.#drawn = new Map();
    const length = Math.max(end - first, 0);
    const rows = Array.from({ length }, (_, at) => this.#row(first + at, before));
    fill(this.#rows, rows, !count && el(".empty", null, latest ? empty() : ""));
    if (!count) this.#pages.row(0);
  }

  /** A near row is nudged into view, with one to spare; a far one is centred. */
  #scrollTo(position, scale) {
    const { rowHeight } = this.#options;
    const top = this.#scroller.scrollTop * scale;
    const spare = this.#height > 5 * rowHeight ? rowHeight : 0;
    const lowest = position + rowHeight + spare - this.#height;
    const nudged = Math.min(Math.max(top, lowest), position - spare);
    const isNear = Math.abs(nudged - top) <= 2 * rowHeight;
    const centred = position - Math.floor(this.#height / rowHeight / 2) * rowHeight;
    this.#scroller.scrollTop = (isNear ? nudged : centred) / scale;
    this.#wanted = null;
  }

  /** A row that has not changed keeps its element, or a click on it could be lost. */
  #row(index, before) {
    const { cells, pick, isCurrent, rowProperties } = this.#options;
    const row = this.#pages.row(index);
    if (!row) return el(".row");
    if (!this.#keys.has(row)) this.#keys.set(row, index + JSON.stringify(row));
    let element = before.get(this.#keys.get(row));
    if (!element) {
      const onclick = pick && (() => pick(row, index));
      const properties = { role: "row", onclick, ...rowProperties?.(row) };
      element = el(pick ? ".row.pickable" : ".row", properties, cells(row, index));
    }
    this.#drawn.set(this.#keys.get(row), element);
    element.setAttribute("aria-current", Boolean(isCurrent?.(row, index)));
    return element;
  }
}

export const text = (value, selector = "") => el(`span${selector}`, { title: value }, value);
