// The three panes, with the bar that moves their cursor and says where it is.

import { chat } from "./chat.js";
import { button, el, fill, press, takeFocus, withShortIds } from "./dom.js";
import { lines } from "./lines.js";

const MOVES = [
  ["step", "[", "]"],
  ["call", "C", "c"],
  ["finding", "F", "f"],
];

export function panes(context) {
  const { cursor, commands } = context;
  const notes = el("span.notes", { role: "status" });
  const arrows = new Map();
  const folding = button(".quiet", "fold", "Fold runs of deltas (z)", () => commands.fold());
  const lineBox = el("input.line-box", { "aria-label": "Go to line", title: "Go to line (g)" });
  const searchBox = el("input.search-box", { placeholder: "Search (/)", "aria-label": "Search" });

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
  const enter = (box) => {
    box.focus();
    box.select();
  };
  const onEnter = (box, act) => {
    box.onkeydown = (event) => {
      if (event.key !== "Enter" || event.isComposing) return;
      event.stopPropagation();
      takeFocus(box);
      act(event);
    };
  };

  commands.fold = () => cursor.toggle("folded");
  commands.goTo = () => enter(lineBox);
  commands.search = () => enter(searchBox);
  commands.match = (backwards) =>
    searchBox.value ? cursor.search(searchBox.value, backwards) : enter(searchBox);
  onEnter(searchBox, (event) => searchBox.value && commands.match(event.shiftKey));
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

  const bar = el(".bar.navigation", null, lineBox, MOVES.map(mover), notes, folding, searchBox);
  return [el(".panes", null, lines(context), chat(context)), bar];
}
