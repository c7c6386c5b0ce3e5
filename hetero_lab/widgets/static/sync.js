// Keeps the cursor and the Python selection equal, and follows a session that grows.

const SETTLE_MS = 150;
const POLL_MS = 400;

export function save(model, values) {
  for (const [name, value] of Object.entries(values)) model.set(name, value);
  model.save_changes();
}

export function syncSelection(model, cursor) {
  let timer;
  let isOwnChange = false;
  const take = () => {
    if (isOwnChange || !model.get("session")) return;
    clearTimeout(timer);
    const session = model.get("session");
    const isNew = session !== cursor.session;
    cursor.open(session, model.get("line"), { tail: isNew && model.get("follow_latest") });
  };
  const give = () => {
    // On the way to another session, this would call Python back to the one that we are leaving.
    if (!cursor.moment || cursor.isTravelling) return;
    isOwnChange = true;
    save(model, { session: cursor.session, line: cursor.moment.line || null });
    isOwnChange = false;
  };
  model.on("change:session", take);
  model.on("change:line", take);
  model.on("change:_data_version", () => model.get("follow") || cursor.checkForChanges());
  cursor.on("moment", () => {
    clearTimeout(timer);
    timer = setTimeout(give, SETTLE_MS);
  });
  take();
}

/** Someone who scrolls or presses here wants to read, not to be taken to the newest line. */
export function stopsTailing(element, cursor) {
  const stop = () => cursor.setTailing(false);
  element.addEventListener("wheel", ({ deltaY }) => deltaY < 0 && stop(), { passive: true });
  element.addEventListener("pointerdown", stop);
}

/** Like `tail -f`, the cursor stays on the last line until the user moves. */
export async function follow(model, cursor, signal) {
  const onswitch = () => cursor.setTailing(model.get("follow"));
  model.on("change:follow", onswitch);
  model.on("change:follow_latest", () => model.get("follow_latest") && onswitch());
  onswitch();
  while (!signal.aborted) {
    // Python holds one session open, so both sides must first agree on which.
    if (model.get("follow") && cursor.moment && cursor.session === model.get("session")) {
      try {
        await cursor.update(await cursor.ask("news"));
      } catch (problem) {
        cursor.report(problem);
        save(model, { follow: false, follow_latest: false });
      }
    }
    await new Promise((resolve) => setTimeout(resolve, POLL_MS));
  }
}
