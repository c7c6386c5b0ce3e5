// The three panes, with the bar that moves their cursor and says where it is.

import { chat } from "./chat.js";
import { button, el, enter, fill, onEnter, press, takeFocus, withShortIds } from "./dom.js";
import { lines } from "./lines.js";
import { searchBox } from "./search.js";

const MOVES = [
  ["turn", "{", "}"],
  ["step", "[", "]"],
  ["call", "C", "c"],
  ["finding", "F", "f"],
];

export function panes(context) {
  const { model, cursor, commands } = context;
  const notes = el("span.notes", { role: "status" });
  const arrows = new Map();
  const folding = button(".quiet", "fold", "Fold runs of deltas (z)", () => commands.fold());
  const lineBox = el("input.line-box", { "aria-label": "Go to line", title: "Go to line (g)" });
  const hint = "Go to the last line, and stay there as more arrive (End)";
  const newest = button(".link", "↓ newest", hint, () => commands.edge("last"), { hidden: true });

  const mover = ([name, ...keys]) => {
    const [back, forward] = ["-", "+"].map((sign, at) => {
      const title = `${at ? "Next" : "Previous"} ${name} (${keys[at]})`;
      arrows.set(
        name + sign,
        button(".quiet", "‹›"[at], title, () => cursor.move(name + sign)),
      );
      return arrows.get(name + sign);
    });
    return el("span.mover", null, back, name, forward);
  };
  const movers = MOVES.map(mover);

  commands.fold = () => cursor.set("folded", !cursor.folded);
  commands.goTo = () => enter(lineBox);
  onEnter(lineBox, () => {
    const line = Number(lineBox.value.replaceAll(",", ""));
    if (Number.isSafeInteger(line) && line > 0) cursor.goTo(line);
    else cursor.report(new Error(`“${lineBox.value}” is not a line number.`));
  });

  cursor.on("moment", () => {
    const { moment } = cursor;
    fill(notes, withShortIds(moment.notes.join(" · "))).title = moment.notes.join("\n");
    if (document.activeElement !== lineBox) lineBox.value = moment.line || "";
    for (const [move, arrow] of arrows) {
      arrow.setAttribute("aria-disabled", moment.moves[move] === undefined);
    }
    press(folding, cursor.folded);
  });

  const drawNewest = () => {
    if (document.activeElement === newest) takeFocus(newest);
    newest.hidden = !model.get("follow") || cursor.isTailing;
  };
  cursor.on("tailing", drawNewest);
  model.on("change:follow", drawNewest);
  cursor.on("session", () => (movers[0].hidden = !cursor.overview.hasTurns));

  const tools = el("span.tools", null, newest, folding, searchBox(context));
  const bar = el(".bar.navigation", null, lineBox, movers, notes, tools);
  return [el(".panes", null, lines(context), chat(context)), bar];
}
