// Which session this is, and the verdict on it.

import { button, el, fill, press } from "./dom.js";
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
  const following = button("", "Follow", "Tail this session (t)", () => commands.follow());
  const latest = button("", "Latest", "Follow, and move to each new live trace", () =>
    save(model, { follow: true, follow_latest: !model.get("follow_latest") }),
  );
  commands.sessions = picker.toggle;
  commands.follow = () => save(model, { follow: !model.get("follow"), follow_latest: false });

  const drawSwitches = () => {
    press(following, model.get("follow"));
    press(latest, model.get("follow") && model.get("follow_latest"));
  };
  model.on("change:follow", drawSwitches);
  model.on("change:follow_latest", drawSwitches);
  drawSwitches();
  cursor.on("session", () => {
    const { overview } = cursor;
    fill(name, el("span", null, overview.session), "▾");
    fill(about, overview.about).title = overview.path;
    following.disabled = latest.disabled = !overview.canGrow;
    verdict.dataset.status = overview.status;
    fill(verdict, el(".layers", null, overview.layers.map(layer)), headline(cursor));
  });

  const tools = [
    following,
    latest,
    button("", "Full screen", "Fill the screen (m)", () => commands.fullScreen()),
    button("", "?", "Keys (?)", () => commands.help()),
  ];
  return el(".header", null, el(".bar", null, name, about, tools), verdict, picker.element);
}

function layer({ text, origin, errors }) {
  const status = errors ? "broken" : origin === "not checked" ? origin : "holds";
  return el("span.layer", { title: ORIGINS[origin], "data-status": status }, text);
}

function headline(cursor) {
  const { error, headline } = cursor.overview;
  if (!error) return el(".headline", null, headline);
  const place = error.line ? `${error.code} at line ${error.line} →` : error.code;
  const link = button(".link", place, "Go to the first error", () => cursor.open(cursor.session));
  return el(".headline", { title: error.message }, link, " ", error.message);
}
