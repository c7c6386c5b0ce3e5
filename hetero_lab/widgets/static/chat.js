// The chat at the cursor: as the app showed it, as it was saved, or as the wire has it.

import { button, counted, el, fill, press } from "./dom.js";
import { stopsTailing } from "./sync.js";
import { lazyLink, leftOut } from "./tree.js";

const MORE_BUBBLES = 60;
const TODO_SIGNS = { completed: "☑", in_progress: "▶" };
const VIEWS = {
  shown: ["as shown", "What the app's events show at this line"],
  saved: ["as saved", "The rows in the app's database (d)"],
  wire: ["on the wire", "What the CLI printed, which is what the app should show (w)"],
};

export function chat({ cursor, commands }) {
  const list = el(".bubbles", { tabIndex: -1 });
  const title = el("span.grow", null, "Chat");
  const switches = Object.entries(VIEWS).map(([view, [label, hint]]) =>
    button(".quiet", label, hint, () => cursor.set("view", view), { name: view }),
  );
  let shown = new Map(); // by their data: a step changes few of them
  let wanted = { earlier: 0, later: 0 }; // beyond those that come with the moment
  commands.view = (view) => {
    const { views } = cursor.overview;
    if (views.includes(view)) cursor.set("view", cursor.view === view ? views[0] : view);
  };

  async function widen(side) {
    const { moment, folded, view } = cursor;
    if (side) wanted[side] += MORE_BUBBLES;
    const chat = await cursor.ask("chat", { record: moment.record, folded, view, ...wanted });
    if (moment !== cursor.moment) return;
    const [anchor] = shown.values();
    const distance = anchor.offsetTop - list.scrollTop;
    draw({ ...chat, bubbles: chat.bubbles.map((data) => JSON.stringify(data)) });
    if (anchor.isConnected) list.scrollTop = anchor.offsetTop - distance;
  }

  /** Returns the bubble that the user should see. */
  function draw(chat) {
    const before = shown;
    shown = new Map(
      chat.bubbles.map((data) => [data, before.get(data) ?? bubble(JSON.parse(data), cursor)]),
    );
    const isWrong =
      cursor.view !== "wire" &&
      cursor.moment.findings.some(({ severity, layer }) => severity === "error" && layer !== "raw");
    let focus = null;
    let thread;
    for (const element of shown.values()) {
      const { id, threadId } = element.dataset;
      const isTouched = chat.touched.includes(id);
      element.dataset.touched = isTouched && (isWrong ? "wrong" : true);
      element.dataset.opensThread = Boolean(threadId) && threadId !== thread;
      element.setAttribute("aria-current", id === cursor.rowId);
      thread = threadId;
      if (cursor.rowId ? id === cursor.rowId : isTouched) focus = element;
    }
    const rest = (side) =>
      chat[side] > 0 &&
      el(
        ".empty",
        null,
        lazyLink(counted(chat[side], `${side} row`), () => widen(side), cursor),
      );
    fill(list, rest("earlier"), [...shown.values()], rest("later"));
    return focus;
  }

  cursor.on("session", ({ grown }) => grown || shown.clear());
  cursor.on("moment", ({ stays, picked }) => {
    const { chat } = cursor.moment;
    const { views } = cursor.overview;
    for (const each of switches) {
      each.hidden = !views.includes(each.name);
      press(each, each.name === cursor.view);
    }
    if (!stays && !picked) wanted = { earlier: 0, later: 0 };
    if (wanted.earlier || wanted.later) return widen().catch(cursor.report);
    if (!chat?.bubbles.length) {
      const none = "No chat: this kind of trace is not known, and no adapter ran.";
      return fill(list, el(".empty", null, views.length ? "Nothing yet." : none));
    }
    const focus = draw(chat);
    if (stays || picked) return;
    const end = focus ? focus.offsetTop + focus.offsetHeight + 24 : list.scrollHeight;
    list.scrollTop = end - list.clientHeight;
  });

  stopsTailing(list, cursor);
  return el(".chat", null, el(".head", null, title, switches), list);
}

function bubble(row, cursor) {
  const { id, role, thread, line, error } = row;
  const origin =
    line &&
    button(".link.dim", `line ${line}`, "The line that made this row", () => cursor.goTo(line, id));
  /** Of a long text, only the two ends have come. */
  const text = (part, value) => {
    if (typeof value === "string") return value;
    const source = () => {
      const { moment, view } = cursor;
      return { kind: "row", record: moment.record, key: id, view, part };
    };
    return [value.start, leftOut(cursor, { source, start: value.from, end: value.to }), value.end];
  };
  const isTool = role === "tool";
  const moreTodos = row.moreTodos > 0 && el(".dim", null, `and ${row.moreTodos} more`);
  const body = el(
    ".body",
    null,
    el(".byline", null, isTool ? toolTitle(row) : messageTitle(row), origin),
    row.reasoning && el(".reasoning", null, text("reasoning", row.reasoning)),
    row.text && el(isTool ? ".result" : ".said", null, text("text", row.text)),
    row.todos && el(".card", null, row.todos.map(todo), moreTodos),
    error &&
      el(
        ".card.error-card",
        null,
        el("b", null, `✗ ${error.code}`),
        el("", null, text("error", error.text)),
      ),
    [...(row.faults ?? []), ...(row.notes ?? [])].map((fault) => el(".fault", null, `✗ ${fault}`)),
  );
  const properties = {
    "data-id": id,
    "data-role": role,
    "data-thread-id": thread?.id,
    onclick: () => cursor.inspect(cursor.rowId === id ? null : id),
  };
  const threadTitle =
    thread && el(".thread", null, `↳ ${thread.title} `, thread.waiting && spinner());
  const due = row.due && el(".thread", null, "Once the run is over:");
  return el(".bubble", properties, threadTitle, due, body);
}

const spinner = () => el("span.spinner", { title: "Waiting for a result", role: "status" });

function messageTitle({ role, label, tokens }) {
  const about = el("span.dim.grow", { title: label }, label, tokens && ` · ${tokens} tokens`);
  return [el("b", null, role), about];
}

const OUTCOMES = {
  waiting: spinner,
  ok: () => el("span", { "data-status": "holds" }, "✓"),
  error: () => el("span", { "data-status": "broken" }, "✗"),
  unanswered: () => el("span.unusual", null, "no result"),
};

function toolTitle({ name, outcome, gist, call }) {
  return [
    OUTCOMES[outcome]?.(),
    el("b", { title: call }, name ?? "tool"),
    el("span.dim.grow", { title: gist }, gist),
  ];
}

function todo([label, status]) {
  return el("", { title: status }, `${TODO_SIGNS[status] ?? "☐"} ${label}`);
}
