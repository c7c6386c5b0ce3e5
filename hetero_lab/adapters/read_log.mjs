// Proxies for parsed lines that note what an adapter reads from them.

const proxies = new WeakSet();

// A proxy cannot be cloned. The line behind it is JSON, so this copy is the same.
const clone = globalThis.structuredClone;
globalThis.structuredClone = (value, options) =>
  proxies.has(value) ? JSON.parse(JSON.stringify(value)) : clone(value, options);

export class ReadLog {
  #lines = new Map(); // [outcome, kind, path] as JSON → the number of lines

  entries() {
    return [...this.#lines].map(([key, count]) => [JSON.parse(key), count]);
  }

  watched(line, kind) {
    const noted = new Set();
    const note = (outcome, path) => {
      const key = JSON.stringify([outcome, kind, path]);
      if (!noted.has(key)) this.#lines.set(key, (this.#lines.get(key) ?? 0) + 1);
      noted.add(key);
    };
    return watch(line, [], note, new WeakMap());
  }
}

// `known` keeps one proxy per object, so that identity holds.
function watch(value, path, note, known) {
  if (value === null || typeof value !== "object" || proxies.has(value)) return value;
  if (known.has(value)) return known.get(value);
  const isArray = Array.isArray(value);

  // The path that a key stands for, unless it is a method or an array's length.
  const asked = (key) => {
    if (typeof key !== "string") return undefined;
    const isThere = Object.hasOwn(value, key);
    if (key === "toJSON" && !isThere) return note("whole", path);
    if (isArray ? !isThere || key === "length" : !isThere && key in value) return undefined;
    const child = [...path, isArray ? null : key];
    note(isThere ? "found" : "missed", child);
    return child;
  };

  const proxy = new Proxy(value, {
    get(target, key) {
      const child = asked(key);
      return child && !Object.isFrozen(target) ? watch(target[key], child, note, known) : target[key];
    },
    has(target, key) {
      asked(key);
      return key in target;
    },
    getOwnPropertyDescriptor(target, key) {
      asked(key);
      return Reflect.getOwnPropertyDescriptor(target, key);
    },
    ownKeys(target) {
      note("whole", path);
      return Reflect.ownKeys(target);
    },
  });
  known.set(value, proxy);
  proxies.add(proxy);
  return proxy;
}
