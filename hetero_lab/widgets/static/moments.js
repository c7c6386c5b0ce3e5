// What the views show at each record, fetched ahead of the keys that will ask for it.

const MOST_HELD = 500;
const LOW_WATER = 12;
const AHEAD = 16;

export class Moments {
  #ask;
  #lines;
  #held = new Map();
  #isPrefetching = false;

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
    return this.#fetch({ paths: [[record, "", 1]] });
  }

  /** One step by every move, and many by the last one. `now()` gives the moment and that move. */
  async prefetch(now) {
    if (this.#isPrefetching) return;
    this.#isPrefetching = true;
    try {
      for (let paths; this.#lines && (paths = this.#lacking(...now())).length; ) {
        await this.#fetch({ paths });
      }
    } finally {
      this.#isPrefetching = false;
    }
  }

  #lacking(moment, lastMove) {
    let frontier = moment.moves[lastMove];
    for (let ahead = 0; ahead < LOW_WATER && this.#held.has(frontier); ahead++) {
      frontier = this.#held.get(frontier).moves[lastMove];
    }
    const paths = Object.values(moment.moves).map((record) => [record, "", 1]);
    paths.push([frontier, lastMove, AHEAD]);
    return paths.filter(([record]) => record !== undefined && !this.#held.has(record));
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
