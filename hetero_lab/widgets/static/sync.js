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
    cursor.open(model.get("session"), model.get("line"));
  };
  const give = () => {
    if (!cursor.moment) return;
    isOwnChange = true;
    save(model, { session: cursor.session, line: cursor.moment.line || null });
    isOwnChange = false;
  };
  model.on("change:session", take);
  model.on("change:line", take);
  cursor.on("moment", () => {
    clearTimeout(timer);
    timer = setTimeout(give, SETTLE_MS);
  });
  take();
}

/** Like `tail -f`, the cursor stays on the last line until it is moved away. */
export async function follow(model, cursor, signal) {
  let wasFollowing = false;
  while (!signal.aborted) {
    const isFollowing = model.get("follow") && cursor.moment !== null;
    if (isFollowing) {
      await catchUp(cursor, !wasFollowing).catch((problem) => {
        cursor.report(problem);
        save(model, { follow: false, follow_latest: false });
      });
    }
    wasFollowing = isFollowing;
    await new Promise((resolve) => setTimeout(resolve, POLL_MS));
  }
}

async function catchUp(cursor, hasJustBegun) {
  const news = await cursor.ask("news");
  if (news.session !== cursor.session || !cursor.moment) return;
  if (news.version === cursor.overview.version && !hasJustBegun) return;
  await cursor.update(news, hasJustBegun || cursor.isAtEnd ? news.lastLine : cursor.moment.line);
}
