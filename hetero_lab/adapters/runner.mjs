// Runs the user's adapters and reducers for javascript.py.
//
// A request is one line: [operation, instance id, arguments]. Each argument gets one reply line,
// {value} or {threw}, after a marker that sets it apart from whatever the user's code prints.
// Replies are written at once, so that a hang or a death can be pinned on its line.
import { writeSync } from "node:fs";
import { pathToFileURL } from "node:url";
import { ReadLog } from "./read_log.mjs";

const marker = process.env.HETERO_LAB_MARKER;
const instances = new Map();
let exported;

// While the user's code runs, the clock stands at the replay's time, so that results repeat.
let replayTime;
globalThis.Date = new Proxy(Date, {
  construct: (real, given, target) =>
    Reflect.construct(real, given.length ? given : [replayTime ?? real.now()], target),
  get: (real, key) => (key === "now" ? () => replayTime ?? real.now() : real[key]),
});

class UsageError extends Error {}

function required(name) {
  if (typeof exported[name] !== "function") throw new UsageError(`does not export ${name}()`);
  return exported[name];
}

function makeAdapter(agentType, options) {
  if (agentType === "codex-app-server" && exported.CodexAppServerAdapter) {
    return new exported.CodexAppServerAdapter(options);
  }
  if (exported.CodexAppServerAdapter && !exported.createAdapter) return undefined;
  const create = required("createAdapter");
  const listed = exported.listAgentTypes?.().includes(agentType);
  try {
    return create(agentType);
  } catch (error) {
    // Throwing is how a registry says that it does not know a type.
    if (listed || error instanceof ReferenceError) throw error;
    if (error instanceof TypeError) console.error(`createAdapter("${agentType}"): ${error}`);
    return undefined;
  }
}

function synchronous(returned) {
  if (!(returned instanceof Promise)) return returned;
  returned.catch(() => {});
  throw new UsageError("It must be synchronous, but returned a promise");
}

// The reducer repeats all the text so far in each of these intents. Only what is new is sent.
function streamedPieces(instance, intent) {
  return ["content", "reasoning"].flatMap((field) => {
    const { kind, messageId, [field]: text } = intent;
    if (!instance.streams || typeof text !== "string") return [];
    const sent = instance.streamed.get(field + messageId) ?? "";
    instance.streamed.set(field + messageId, text);
    const replace = !text.startsWith(sent);
    return { kind, messageId, field, replace, piece: replace ? text : text.slice(sent.length) };
  });
}

const operations = {
  createAdapter(_, { agentType, now, options, isHosted }, id) {
    const time = (replayTime = Date.parse(now));
    const adapter = synchronous(makeAdapter(agentType, options));
    if (!adapter) return false;
    const lacking = ["adapt", "flush"].find((name) => typeof adapter[name] !== "function");
    if (lacking) throw new UsageError(`its adapter has no ${lacking}()`);
    instances.set(id, { adapter, time, isRpc: isHosted && agentType === "codex-app-server" });
    return true;
  },

  adapt: ({ adapter, isRpc }, raw) =>
    synchronous(isRpc ? adapter.adapt(raw.method, raw.params) : adapter.adapt(raw)),

  adaptWatched(instance, [raw, kind]) {
    instance.readLog ??= new ReadLog();
    return operations.adapt(instance, kind === null ? raw : instance.readLog.watched(raw, kind));
  },

  flush: ({ adapter }) => synchronous(adapter.flush()),

  validateCompletion: ({ adapter }) => synchronous(adapter.validateCompletion?.() ?? []),

  createReducer(_, { seed, now, streams, agentId, topicId }, id) {
    const time = (replayTime = Date.parse(now));
    required("reduceMainAgent");
    const counts = { msg: seed, thd: seed };
    const newId = (kind) => (kind === "thread" ? `thd_${++counts.thd}` : `msg_${++counts.msg}`);
    const state = required("createMainAgentRunState")(`msg_${seed}`);
    const context = { agentId, topicId, newId };
    instances.set(id, { state, context, counts, time, streams, streamed: new Map() });
    return true;
  },

  reduce(instance, event) {
    const { state, context, counts, time } = instance;
    const next = synchronous(exported.reduceMainAgent(state, { timestamp: time, ...event }, context));
    if (!Array.isArray(next?.intents)) throw new UsageError("It must return { state, intents }");
    instance.state = next.state;
    const intents = next.intents.flatMap((intent) =>
      intent?.kind === "streamContent" ? streamedPieces(instance, intent) : [intent],
    );
    return { intents, nextId: Math.max(counts.msg, counts.thd) + 1 };
  },

  release(instance, _, id) {
    instances.delete(id);
    return instance.readLog?.entries() ?? [];
  },
};

function describe(error) {
  if (error instanceof UsageError) return error.message;
  const stack = String(error?.stack ?? "");
  const frames = stack.split("\n").filter((frame) => !/^\s+at .*\bnode:internal\//.test(frame));
  const ours = frames.findIndex((frame) => /^\s+at .*[\\/]runner\.mjs:/.test(frame));
  const theirs = frames.slice(0, ours < 0 ? undefined : ours).join("\n");
  const summary = error?.errors?.join?.("\n") || String(error?.message ?? JSON.stringify(error));
  return theirs.includes(summary) ? theirs : `${summary}\n${theirs}`.trim();
}

const pause = new Int32Array(new SharedArrayBuffer(4));

function send(json) {
  const bytes = Buffer.from(`\n${marker}${json}\n`);
  for (let written = 0; written < bytes.length; ) {
    try {
      written += writeSync(1, bytes, written);
    } catch (error) {
      if (error.code !== "EAGAIN") throw error;
      Atomics.wait(pause, 0, 0, 1); // the pipe is full
    }
  }
}

function answer(operation, id, argument) {
  const instance = instances.get(id);
  replayTime = instance?.time;
  try {
    return JSON.stringify({ value: operations[operation](instance, argument, id) });
  } catch (error) {
    return JSON.stringify({ threw: describe(error) });
  } finally {
    replayTime = undefined;
  }
}

async function load(path) {
  try {
    const module = await import(pathToFileURL(path).href);
    exported = { ...module.default, ...module }; // CommonJS puts its exports under `default`
    return JSON.stringify({ value: true });
  } catch (error) {
    return JSON.stringify({ threw: describe(error) });
  }
}

// Not readline, which also breaks lines at U+2028.
async function* linesOf(stream) {
  let pending = [];
  for await (let chunk of stream) {
    for (let end; (end = chunk.indexOf(10)) >= 0; chunk = chunk.subarray(end + 1)) {
      yield Buffer.concat([...pending, chunk.subarray(0, end)]).toString();
      pending = [];
    }
    pending.push(chunk);
  }
}

// The user's prints go to stderr, where a half-written one cannot be cut into by a reply.
process.stdout.write = process.stderr.write.bind(process.stderr);

for await (const line of linesOf(process.stdin)) {
  const [operation, id, given] = JSON.parse(line);
  for (const argument of given) {
    send(operation === "load" ? await load(argument) : answer(operation, id, argument));
  }
}
process.exit(0);
