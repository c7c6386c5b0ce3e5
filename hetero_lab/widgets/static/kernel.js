// Questions to the Python model, and its answers. Events: "slow" and "gone".

const PATIENCE_MS = 700;
const PROBE_MS = 2000;
const GONE = "The kernel has restarted or stopped, so this view is frozen. Run the cell again.";

export class Kernel extends EventTarget {
  isGone = false;
  #model;
  #waiting = new Map();
  // Two views of one widget hear each other's answers.
  #prefix = Math.random().toString(36).slice(2);
  #asked = 0;
  #overdue = new Set();
  #probe;

  constructor(model) {
    super();
    this.#model = model;
    model.on("msg:custom", (message, buffers) => {
      this.#waiting.get(message.id)?.(JSON.parse(new TextDecoder().decode(buffers[0])));
    });
    model.on("comm:close", () => this.#giveUp());
  }

  get isSlow() {
    return this.#overdue.size > 0;
  }

  /** anywidget hides the model's connection, which a front end without a manager may lack. */
  async connect() {
    const whole = await this.#model.widget_manager?.get_model?.(this.#model.get("_comm_id"));
    if (!whole) return;
    const check = () => whole.comm_live === false && this.#giveUp();
    this.#model.on("comm_live_update", check);
    check();
    // If even our loader was too late for anywidget, it drops every message from then on.
    await whole._handle_comm_msg?.({ content: { data: {} } }).catch(() => {
      const plain = Object.getPrototypeOf(Object.getPrototypeOf(whole));
      whole.comm.on_msg((message) => plain._handle_comm_msg.call(whole, message));
      whole.comm.send({ method: "request_state" }, {});
    });
  }

  /** Rejects with the problem, in words. */
  async ask(question, given = {}) {
    const id = `${this.#prefix}-${this.#asked++}`;
    const timer = setTimeout(() => this.#setOverdue(id, true), PATIENCE_MS);
    const { answer, problem } = await new Promise((resolve) => {
      this.#waiting.set(id, resolve);
      this.#send({ id, question, given });
    });
    clearTimeout(timer);
    this.#waiting.delete(id);
    if (this.#overdue.has(id)) this.#setOverdue(id, false);
    if (problem) throw new Error(problem);
    return answer;
  }

  /** Nothing tells us that a kernel was shut down, except that sending fails. */
  #setOverdue(id, isOverdue) {
    this.#overdue[isOverdue ? "add" : "delete"](id);
    clearInterval(this.#probe);
    if (this.isSlow) this.#probe = setInterval(() => this.#send({}), PROBE_MS);
    this.dispatchEvent(new Event("slow"));
  }

  #send(message) {
    try {
      if (!this.isGone) return this.#model.send(message);
    } catch {}
    this.#giveUp();
  }

  #giveUp() {
    this.isGone = true;
    for (const resolve of this.#waiting.values()) resolve({ problem: GONE });
    this.dispatchEvent(new CustomEvent("gone", { detail: GONE }));
  }
}
