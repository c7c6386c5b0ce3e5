// What the views show at each record, fetched ahead of the keys that will ask for it.

const MOST_HELD = 500;
const LOW_WATER = 8;
const AHEAD = 12;
const REST_MS = 100;

export class Moments {
  #ask;
  #lines;
  #held = new Map();
  #isPrefetching = false;
  #prefetches = 0;

  /** `ask(given)` puts the question. Rows that come with an answer go to the pages `lines`. */
  constructor(ask, lines) {
    this.#ask = ask;
    this.#lines = lines;
  }

  /** Answers that are still on their way no longer count. */
  retire() {
    this.#lines = null;
  }

  held(record) {
    return this.#held.get(record);
  }

  atLine(line) {
    return this.#fetch({ line });
  }

  atRecord(record) {
    return this.#fetch({ routes: [[record, "", 1]] });
  }

  /** Far ahead by the last move at once; one step by every other once the keys are at rest. */
  async prefetch(moment, lastMove) {
    const ticket = ++this.#prefetches;
    let frontier = moment.moves[lastMove];
    for (let ahead = 0; ahead < LOW_WATER && this.#held.has(frontier); ahead++) {
      frontier = this.#held.get(frontier).moves[lastMove];
    }
    await this.#fetchLacking([[frontier, lastMove, AHEAD]]);
    await new Promise((resolve) => setTimeout(resolve, REST_MS));
    if (ticket !== this.#prefetches) return;
    await this.#fetchLacking(Object.values(moment.moves).map((record) => [record, "", 1]));
  }

  async #fetchLacking(wanted) {
    const routes = wanted.filter(([record]) => record !== undefined && !this.#held.has(record));
    if (!routes.length || this.#isPrefetching || !this.#lines) return;
    this.#isPrefetching = true;
    await this.#fetch({ routes }).finally(() => (this.#isPrefetching = false));
  }

  async #fetch(given) {
    const answer = await this.#ask({ ...given, held: this.#lines?.held ?? [] });
    for (const [number, page] of answer.pages) this.#lines?.put(number, page);
    for (const moment of answer.moments) {
      if (moment.chat) moment.chat.bubbles = moment.chat.bubbles.map((at) => answer.bubbles[at]);
      this.#held.delete(moment.record);
      this.#held.set(moment.record, moment);
    }
    for (const record of this.#held.keys()) {
      if (this.#held.size <= MOST_HELD) break;
      this.#held.delete(record);
    }
    return answer.moments[0];
  }
}
