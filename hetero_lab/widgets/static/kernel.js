// Questions to the Python model, and its answers.

const PATIENCE_MS = 700;

export class Kernel extends EventTarget {
  #model;
  #waiting = new Map();
  // Two views of one widget hear each other's answers.
  #prefix = Math.random().toString(36).slice(2);
  #asked = 0;
  #overdue = new Set();

  constructor(model) {
    super();
    this.#model = model;
    model.on("msg:custom", (message, buffers) => this.#waiting.get(message.id)?.(buffers[0]));
  }

  get isSlow() {
    return this.#overdue.size > 0;
  }

  /** Rejects with the problem, in words. */
  async ask(question, given = {}) {
    const id = `${this.#prefix}-${this.#asked++}`;
    const timer = setTimeout(() => {
      this.#overdue.add(id);
      this.dispatchEvent(new Event("slow"));
    }, PATIENCE_MS);
    const bytes = await new Promise((resolve) => {
      this.#waiting.set(id, resolve);
      this.#model.send({ id, question, given });
    });
    clearTimeout(timer);
    this.#waiting.delete(id);
    if (this.#overdue.delete(id)) this.dispatchEvent(new Event("slow"));
    const { answer, problem } = JSON.parse(new TextDecoder().decode(bytes));
    if (problem) throw new Error(problem);
    return answer;
  }
}
