// The one cursor that all views share.
// Events: "session", "moment", "match", "tailing", "stale" and "notice".

import { Moments } from "./moments.js";
import { Pages } from "./pages.js";

const REACH = 30; // rows on either side of a moment that come with it
const MOST_QUEUED = 5; // a held key must not run on after it is let go

export class Cursor extends EventTarget {
  overview = null;
  moment = null;
  folded = true;
  /** Which chat is shown: "shown", "saved" or "wire". */
  view = "shown";
  /** Whether the cursor goes to each new last line. Anything that the user does stops that. */
  isTailing = false;
  isTravelling = false;
  /** The chat row that the inspector shows, if one was picked. */
  rowId = null;
  report = (problem) => this.emit("notice", { text: problem.message, isProblem: true });
  lines = new Pages(this.report);
  #kernel;
  #moments = null;
  #ticket = 0;
  #opening = null; // the ticket of a trip to another session
  #isBehind = false; // the session has changed since the moment was fetched
  #queued = [];
  #lastMove = "row+";

  constructor(kernel) {
    super();
    this.#kernel = kernel;
  }

  get session() {
    return this.overview?.session ?? null;
  }

  get isOpening() {
    return this.isTravelling && this.#opening === this.#ticket;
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

  /** Without a line, it opens where Python says that the user should look. */
  open(session, line, { tail = false } = {}) {
    if (session === this.session && this.moment && !this.isOpening) {
      return this.goTo(line ?? this.overview.landing);
    }
    const arrival = this.#travel(async (isCurrent) => {
      const overview = await this.ask("overview", { session });
      if (!isCurrent()) return null;
      this.#adopt(overview);
      return this.#moments.atLine(tail ? overview.lastLine : (line ?? overview.landing ?? 0));
    });
    this.#opening = this.#ticket;
    if (tail) this.setTailing(true);
    return arrival;
  }

  /** Takes up a session that has changed. No move of the user's is lost or undone by it. */
  update(overview) {
    if (overview.session !== this.session || overview.version <= this.overview.version) return;
    this.#adopt(overview);
    this.#isBehind = true;
    return this.#catchUp();
  }

  /** After a reload, the old verdict is greyed out until there is a new one. */
  async checkForChanges() {
    const { session } = this;
    if (!session) return;
    this.emit("stale", true);
    try {
      await this.update(await this.ask("overview"));
      this.emit("stale", false);
    } catch (problem) {
      // If the session is gone, Python has moved us to another.
      if (session === this.session && !this.isTravelling) this.report(problem);
    }
  }

  setTailing(isTailing) {
    if (isTailing === this.isTailing) return;
    this.isTailing = isTailing;
    this.emit("tailing");
    if (isTailing) this.#catchUp().catch(this.report);
  }

  goTo(line, rowId = null) {
    if (this.isOpening) return this.later(() => this.goTo(line, rowId));
    return this.#travel(() => this.#moments.atLine(line ?? 0), rowId);
  }

  goToRecord(record) {
    const held = this.#moments.held(record);
    if (!held) return this.#travel(() => this.#moments.atRecord(record));
    this.#ticket++;
    this.setTailing(false);
    return this.#arrive(held, null);
  }

  /** Such as "row+" or "step-". */
  move(name) {
    if (this.isTravelling) {
      this.later(() => this.move(name));
    } else if (this.moment?.moves[name] === undefined) {
      // The move may have become possible with the lines that have just arrived.
      if (this.#isBehind) this.#travel(() => this.#momentAfter(name));
    } else {
      this.#lastMove = name;
      this.goToRecord(this.moment.moves[name]);
    }
  }

  search(text, backwards) {
    if (this.isTravelling) return this.later(() => this.search(text, backwards));
    return this.#travel(async () => {
      const match = await this.ask("search", { text, backwards, record: this.moment.record });
      const moment = match && (await this.#moments.atRecord(match.record));
      this.emit("match", { text, match });
      return moment;
    });
  }

  inspect(rowId) {
    this.#ticket += !this.isTravelling;
    this.setTailing(false);
    this.rowId = rowId;
    this.emit("moment", { picked: true });
  }

  /** `name` is "folded" or "view". */
  set(name, value) {
    if (!this.moment) return;
    const { isTailing } = this;
    this[name] = value;
    this.#startOver(name === "view");
    this.goToRecord(this.moment.record);
    this.setTailing(isTailing);
  }

  /** A move that starts from where the cursor is must wait until it has arrived. */
  later(move) {
    if (this.#queued.length < MOST_QUEUED) this.#queued.push(move);
  }

  async #momentAfter(move) {
    const moments = this.#moments;
    const record = (await moments.atRecord(this.moment.record)).moves[move];
    return record === undefined ? null : moments.atRecord(record);
  }

  #adopt(overview) {
    const grown = overview.session === this.session;
    const { views, error } = overview;
    const couldChoose = grown && this.overview.views.length > 0;
    this.overview = overview;
    if (!grown) this.moment = null;
    if (!couldChoose || !views.includes(this.view)) {
      const isSaved = error?.layer === "persistence" && views.includes("saved");
      this.view = isSaved ? "saved" : (views[0] ?? "shown");
    }
    this.#startOver(grown);
    this.emit("session", { grown });
    if (!grown) this.emit("stale", false);
  }

  /** This gives way to any move of the user's, and is tried again when that has arrived. */
  async #catchUp() {
    if (this.isTravelling || !this.moment) return;
    const [ticket, moments, isTailing] = [this.#ticket, this.#moments, this.isTailing];
    const moment = await (isTailing
      ? moments.atLine(this.overview.lastLine)
      : moments.atRecord(this.moment.record));
    if (ticket !== this.#ticket || moments !== this.#moments) return;
    if (isTailing !== this.isTailing) return this.#catchUp();
    this.#isBehind = false;
    const stays = !isTailing && moment.record === this.moment.record;
    Object.assign(this, { moment, rowId: stays ? this.rowId : null });
    this.emit("moment", { stays });
  }

  #startOver(grown) {
    const { session, folded, view } = this;
    this.lines.reset((start) => this.ask("lines", { session, start, folded }), { grown });
    this.#moments?.retire();
    const settings = { session, folded, view, reach: REACH };
    this.#moments = new Moments(
      (given) => this.ask("moments", { ...settings, ...given }),
      this.lines,
    );
  }

  /** Of several journeys under way, only the last arrives. */
  async #travel(find, rowId = null) {
    const ticket = ++this.#ticket;
    const isCurrent = () => ticket === this.#ticket;
    this.isTravelling = true;
    if (this.moment) this.setTailing(false);
    const moment = await find(isCurrent).catch((problem) => {
      if (isCurrent()) this.report(problem);
    });
    if (!isCurrent()) return;
    if (moment) return this.#arrive(moment, rowId);
    this.isTravelling = false;
    this.#queued = [];
    if (this.#isBehind) await this.#catchUp().catch(this.report);
  }

  #arrive(moment, rowId) {
    Object.assign(this, { moment, rowId });
    this.isTravelling = false;
    this.emit("moment", {});
    while (this.#queued.length && !this.isTravelling) this.#queued.shift()();
    if (this.isTravelling) return;
    if (this.#isBehind || this.isTailing) this.#catchUp().catch(this.report);
    this.#moments.prefetch(this.moment, this.#lastMove).catch(this.report);
  }
}
