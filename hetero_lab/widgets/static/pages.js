// A long list that stays in Python, and the few pages of it that the browser holds.

const PAGE = 40; // as in labels.py
const MOST_HELD = 60;
const MOST_LOADING = 2; // a dragged scrollbar must not queue up every page that it passes

export class Pages {
  count = 0;
  /** The last answer, for what it holds beside rows. */
  latest = null;
  onchange = () => {};
  #fetch = null;
  #onproblem;
  #held = new Map();
  #stale = new Map();
  #loading = new Set();

  constructor(onproblem) {
    this.#onproblem = onproblem;
  }

  get held() {
    return [...this.#held.keys()];
  }

  /** Start over with `fetch(start)`. If the list has only grown, old rows show meanwhile. */
  reset(fetch, { grown = false } = {}) {
    this.#stale = grown ? new Map([...this.#stale, ...this.#held].slice(-MOST_HELD)) : new Map();
    this.#held = new Map();
    this.#loading = new Set();
    this.#fetch = fetch;
    if (!grown) Object.assign(this, { count: 0, latest: null });
  }

  put(number, page) {
    this.#held.delete(number);
    this.#held.set(number, page.rows);
    if (this.#held.size > MOST_HELD) this.#held.delete(this.#held.keys().next().value);
    Object.assign(this, { count: page.count, latest: page });
  }

  /** Undefined until its page has come. */
  row(index) {
    const number = Math.floor(index / PAGE);
    if (!this.#held.has(number)) this.#load(number);
    return (this.#held.get(number) ?? this.#stale.get(number))?.[index % PAGE];
  }

  async #load(number) {
    const loading = this.#loading;
    if (!this.#fetch || loading.has(number) || loading.size >= MOST_LOADING) return;
    loading.add(number);
    try {
      const page = await this.#fetch(number * PAGE);
      if (loading !== this.#loading) return;
      loading.delete(number);
      this.put(number, page);
      this.onchange();
    } catch (problem) {
      if (loading === this.#loading) this.#onproblem(problem);
    }
  }
}
