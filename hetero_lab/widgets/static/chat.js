// The chat as it stood at the cursor, or as it was finally saved.

import { button, counted, el, fill, press } from "./dom.js";

const TODO_SIGNS = { completed: "☑", processing: "▶" };

export function chat({ cursor, commands }) {
  const list = el(".bubbles", { tabIndex: -1 });
  const title = el("span");
  const hint = "Show the rows as they are in the database after the run (d)";
  const saved = button(".quiet", "as saved", hint, () => commands.saved());
  let shown = new Map(); // by their data: a step changes few of them
  commands.saved = () => cursor.toggle("saved");

  cursor.on("moment", () => {
    const { chat, line, findings } = cursor.moment;
    fill(title, cursor.saved ? "Chat after the run" : `Chat at line ${line}`);
    press(saved, cursor.saved);
    if (!chat?.bubbles.length) {
      return fill(list, el(".empty", null, chat ? "No rows yet." : "No chat: no adapter ran."));
    }
    const before = shown;
    shown = new Map(
      chat.bubbles.map((data) => [data, before.get(data) ?? bubble(JSON.parse(data), cursor)]),
    );
    const isWrong = findings.some(({ severity, layer }) => severity === "error" && layer !== "raw");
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
    const rest = (count, where) => count > 0 && el(".empty", null, counted(count, `${where} row`));
    fill(list, rest(chat.earlier, "earlier"), [...shown.values()], rest(chat.later, "later"));
    const end = focus ? focus.offsetTop + focus.offsetHeight + 24 : list.scrollHeight;
    list.scrollTop = end - list.clientHeight;
  });

  return el(".chat", null, el(".head", null, title, saved), list);
}

function bubble(row, cursor) {
  const { id, role, thread, line } = row;
  const origin =
    line &&
    button(".link.dim", `line ${line}`, "The line that made this row", () => cursor.goTo(line, id));
  const isTool = role === "tool";
  const body = el(
    ".body",
    null,
    el(".byline", null, isTool ? toolTitle(row) : messageTitle(row), origin),
    row.reasoning && el(".reasoning", null, row.reasoning),
    row.text && el(isTool ? ".result" : ".said", null, row.text),
    row.todos && el(".card", null, row.todos.map(todo)),
    row.error && el(".card.error-card", null, el("b", null, `✗ ${row.error.code}`), row.error.text),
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

function messageTitle({ role, id, tokens }) {
  return [el("b", null, role), el("span.dim.grow", null, id, tokens && ` · ${tokens} tokens`)];
}

function toolTitle({ name, waiting, failed, arguments: given, call }) {
  const outcome = el("span", { "data-status": failed ? "broken" : "holds" }, failed ? "✗" : "✓");
  return [
    waiting ? spinner() : outcome,
    el("b", { title: call }, name ?? "tool"),
    el("span.dim.grow", { title: given }, given),
  ];
}

function todo([status, label]) {
  return el("", { title: status }, `${TODO_SIGNS[status] ?? "☐"} ${label}`);
}
