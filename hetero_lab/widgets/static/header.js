// Which session this is, and the verdict on it.

import { button, el, figure, fill, onlyIfChanged, press } from "./dom.js";
import { sessionPicker } from "./sessions.js";
import { save } from "./sync.js";

const ORIGINS = {
  trace: "Read from the trace",
  app: "What the app really did",
  "your code": "Made by your own code",
  "built-in replay": "Made by the built-in replay of LobeHub",
  "not checked": "There is nothing to check this layer with",
};

export function header({ model, cursor, commands }) {
  const picker = sessionPicker(cursor);
  const name = button(".session", "…", "Choose a session (s)", () => commands.sessions());
  const about = el("span.about");
  const verdict = el(".verdict");
  const unchecked = el("span.unusual.unchecked");
  const following = button("", "Follow", "Show new lines as they are written (t)", () =>
    commands.follow(),
  );
  const latest = button("", "Latest", "Follow, and move to each new live trace", () =>
    save(model, { follow: true, follow_latest: !model.get("follow_latest") }),
  );
  commands.sessions = picker.toggle;
  commands.reload = async () => {
    cursor.emit("stale", true);
    await cursor.ask("reload").then(() => cursor.checkForChanges(), cursor.report);
  };
  commands.follow = () => save(model, { follow: !model.get("follow"), follow_latest: false });

  const drawSwitches = () => {
    press(following, model.get("follow"));
    press(latest, model.get("follow") && model.get("follow_latest"));
  };
  model.on("change:follow", drawSwitches);
  model.on("change:follow_latest", drawSwitches);
  drawSwitches();
  const drawName = onlyIfChanged((session) => fill(name, el("span", null, session), "▾"));
  const drawVerdict = onlyIfChanged(({ status, layers, ...said }) => {
    verdict.dataset.status = status;
    fill(verdict, el(".layers", null, layers.map(layer)), headline(said, cursor));
  });
  cursor.on("session", () => {
    const { overview } = cursor;
    const { status, layers, error, headline, checkedTo, lastLine } = overview;
    drawName(overview.session);
    fill(about, overview.about).title = overview.path;
    following.disabled = latest.disabled = !overview.canGrow;
    const isBehind = checkedTo < lastLine;
    fill(unchecked, isBehind && `Checked up to line ${figure(checkedTo)}`);
    drawVerdict({ status, layers, error, headline });
  });

  const tools = [
    following,
    latest,
    button("", "Reload", "Read the traces and your code again (R)", () => commands.reload()),
    button("", "Full screen", "Fill the screen (m)", () => commands.fullScreen()),
    button("", "?", "Keys (?)", () => commands.help()),
  ];
  return el(
    ".header",
    null,
    el(".bar", null, name, about, unchecked, tools),
    verdict,
    picker.element,
  );
}

function layer({ text, origin, status }) {
  return el("span.layer", { title: ORIGINS[origin], "data-status": status }, text);
}

function headline({ error, headline }, cursor) {
  const onclick = ({ currentTarget: self }) => (self.ariaExpanded = self.ariaExpanded !== "true");
  if (!error) return el(".headline", { title: headline, onclick }, headline);
  const place = error.line ? `${error.code} at line ${error.line} →` : error.code;
  const link = button(".link", place, "Go to the first error", () => cursor.open(cursor.session));
  return el(".headline", { title: headline, onclick }, link, " ", error.message);
}
