// The one cursor that all views share. Events: "session", "moment" and "notice".

import { Moments } from "./moments.js";
import { Pages } from "./pages.js";

const REACH = 30; // rows on either side of a moment that come with it
const MOST_QUEUED = 3; // a held key must not run on after it is let go

export class Cursor extends EventTarget {
  overview = null;
  moment = null;
  folded = true;
  /** Whether the chat shows the rows as finally saved, rather than as they stood. */
  saved = false;
  /** The chat row that the inspector shows, if one was picked. */
  rowId = null;
  report = (problem) => this.emit("notice", { text: problem.message, isProblem: true });
  lines = new Pages(this.report);
  #kernel;
  #moments = null;
  #ticket = 0;
  #isTravelling = false;
  #queued = [];
  #lastMove = "row+";

  constructor(kernel) {
    super();
    this.#kernel = kernel;
  }

  get session() {
    return this.overview?.session ?? null;
  }

  get isAtEnd() {
    return this.moment?.moves["line+"] === undefined;
  }

  on(name, listener) {
    this.addEventListener(name, (event) => listener(event.detail));
  }

  emit(name, detail) {
    this.dispatchEvent(new CustomEvent(name, { detail }));
  }

  ask(question, given) {
    return this.#kernel.ask(question, { session: this.session, ...given });
  }

  /** Without a line, on the session's first error. */
  open(session, line) {
    if (session === this.session) return this.goTo(line ?? this.overview.landing);
    return this.#travel(async (isCurrent) => {
      const overview = await this.ask("overview", { session });
      if (!isCurrent()) return null;
      this.#adopt(overview);
      return this.#moments.atLine(line ?? overview.landing ?? 0);
    });
  }

  /** Take up a session that has grown, or its successor. */
  update(overview, line) {
    this.#adopt(overview);
    return this.goTo(line);
  }

  goTo(line, rowId = null) {
    return this.#travel(() => this.#moments.atLine(line ?? 0), rowId);
  }

  goToRecord(record) {
    const held = this.#moments.held(record);
    if (!held) return this.#travel(() => this.#moments.atRecord(record));
    this.#ticket++;
    return this.#arrive(held, null);
  }

  /** Such as "row+" or "step-". */
  move(name) {
    if (this.#isTravelling) {
      if (this.#queued.length < MOST_QUEUED) this.#queued.push(name);
    } else if (this.moment?.moves[name] !== undefined) {
      this.#lastMove = name;
      this.goToRecord(this.moment.moves[name]);
    }
  }

  search(text, backwards) {
    return this.#travel(async () => {
      const record = await this.ask("search", { text, backwards, record: this.moment.record });
      if (record !== null) return this.#moments.atRecord(record);
      this.emit("notice", { text: `No line holds “${text}”.` });
      return null;
    });
  }

  inspect(rowId) {
    this.rowId = rowId;
    this.emit("moment");
  }

  /** `name` is "folded" or "saved". */
  toggle(name) {
    if (!this.moment) return;
    this[name] = !this[name];
    this.#startOver(name === "saved");
    this.goToRecord(this.moment.record);
  }

  #adopt(overview) {
    const grown = overview.session === this.session;
    this.overview = overview;
    if (!grown) {
      this.moment = null;
      this.saved = overview.error?.layer === "persistence";
    }
    this.#startOver(grown);
    this.emit("session", { grown });
  }

  #startOver(grown) {
    const { session, folded, saved } = this;
    this.lines.reset((start) => this.ask("lines", { session, start, folded }), { grown });
    this.#moments?.retire();
    const settings = { session, folded, saved, reach: REACH };
    this.#moments = new Moments(
      (given) => this.ask("moments", { ...settings, ...given }),
      this.lines,
    );
  }

  /** Of several journeys under way, only the last arrives. */
  async #travel(find, rowId = null) {
    const ticket = ++this.#ticket;
    const isCurrent = () => ticket === this.#ticket;
    this.#isTravelling = true;
    const moment = await find(isCurrent).catch((problem) => {
      if (isCurrent()) this.report(problem);
    });
    if (!isCurrent()) return;
    if (moment) return this.#arrive(moment, rowId);
    this.#isTravelling = false;
    this.#queued = [];
  }

  #arrive(moment, rowId) {
    Object.assign(this, { moment, rowId });
    this.#isTravelling = false;
    this.emit("moment");
    while (this.#queued.length && !this.#isTravelling) this.move(this.#queued.shift());
    if (this.#isTravelling) return;
    this.#moments.prefetch(this.moment, this.#lastMove).catch(this.report);
  }
}
