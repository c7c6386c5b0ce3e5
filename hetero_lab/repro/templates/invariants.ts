// § imports
import { readFileSync } from 'node:fs';
import { afterEach, beforeEach, expect, test, vi } from 'vitest';

// § Event
type Event = { type: string; data: any };

// § clock
beforeEach(() => void vi.setSystemTime(new Date(now)));
afterEach(() => void vi.useRealTimers());

// § run
/** Feeds stdout.jsonl to the adapter, as the app does. */
function run(): Event[] {
  const lines = readFileSync(new URL('./stdout.jsonl', import.meta.url), 'utf8').split('\n');
  const events: Event[] = [];
  // Copied at once, as an event can share objects with later ones.
  const take = (emitted: unknown) => {
    expect(emitted, 'adapt and flush return arrays').toBeInstanceOf(Array);
    events.push(...JSON.parse(JSON.stringify(emitted)));
  };
  for (const inputs of inputsPerAdapter) {
    const adapter = newAdapter();
    // A number stands for that line. Anything else is what the app itself tells the adapter.
    for (const input of inputs) {
      take(feed(adapter, typeof input === 'number' ? JSON.parse(lines[input - 1]) : input));
    }
    take(adapter.flush());
  }
  return close(events.map((event) => ({ ...event, data: event.data ?? {} })));
}

// § newAdapter
const newAdapter = (): any => adapters.createAdapter(adapterType);

// § newAdapter codex-app-server
function newAdapter(): any {
  const { CodexAppServerAdapter, createAdapter } = adapters as any;
  return CodexAppServerAdapter ? new CodexAppServerAdapter({}) : createAdapter(adapterType);
}

// § feed
const feed = (adapter: any, raw: any) => adapter.adapt(raw);

// § feed codex-app-server
const feed = (adapter: any, raw: any) => adapter.adapt((raw.msg ?? raw).method, (raw.msg ?? raw).params);

// § close
const close = (events: Event[]) => events;

// § close claude-code-sdk
/** The SDK's run ends when its transport closes. */
const close = (events: Event[]): Event[] =>
  events.some((event) => event.type === 'error') ? events : [...events, { type: 'agent_runtime_end', data: {} }];

// § scopeOf
const scopeOf = (event: Event): string => event.data.subagent?.parentToolCallId || 'main';

// § bubblesOf
/** The assistant messages that the events make, in order. */
function bubblesOf(events: Event[]) {
  const open = (scope: string, id?: string) => ({
    scope, id, text: '', reasoning: '', callIds: [] as string[], usage: undefined as any,
  });
  const bubbles = [open('main')];
  events.forEach((event, index) => {
    const { type, data } = event;
    const scope = scopeOf(event);
    let bubble = bubbles.filter((other) => other.scope === scope).pop();
    if (type === 'stream_start' && scope === 'main' && data.newStep) {
      const before = events[index - 1];
      const isResent = data.messageId && before?.type === type && before.data.messageId === data.messageId;
      if (!isResent) bubbles.push(open(scope));
    } else if (type === 'stream_chunk' && data.chunkType !== 'tool_state') {
      const id = data.subagent?.subagentMessageId;
      if (!bubble || (id && id !== bubble.id)) bubbles.push((bubble = open(scope, id)));
      const replaces = data.snapshotMode === 'replace';
      if (data.chunkType === 'text') bubble.text = (replaces ? '' : bubble.text) + (data.content ?? '');
      if (data.chunkType === 'reasoning') bubble.reasoning = (replaces ? '' : bubble.reasoning) + (data.reasoning ?? '');
      if (data.chunkType === 'tools_calling') bubble.callIds.push(...(data.toolsCalling ?? []).map((call: any) => call.id));
    } else if (type === 'step_complete' && data.phase !== 'result_usage' && data.usage && bubble) {
      bubble.usage = data.usage;
    }
  });
  return bubbles;
}

// § squeezed
/** The space between blocks is the adapter's to choose. */
const squeezed = (text: string) => text.replace(/\s+/g, '');

// § placesIn
/** For each block and call of one scope: the first and last message that shows it, or -1. */
function placesIn(events: Event[], scope: string) {
  const bubbles = bubblesOf(events).filter((bubble) => bubble.scope === scope);
  const passed: Record<string, number> = { text: 0, reasoning: 0 };
  const places = blocks.filter((block) => block.scope === scope).map((block) => {
    if (block.callId) {
      const first = bubbles.findIndex((bubble) => bubble.callIds.includes(block.callId));
      return { ...block, first, last: first };
    }
    const texts = bubbles.map((bubble: any) => squeezed(bubble[block.voice]));
    const owners = texts.flatMap((text, index) => Array(text.length).fill(index));
    const start = texts.join('').indexOf(squeezed(block.text), passed[block.voice]);
    if (start < 0) return { ...block, first: -1, last: -1 };
    passed[block.voice] = start + squeezed(block.text).length;
    return { ...block, first: owners[start], last: owners[passed[block.voice] - 1] };
  });
  return { bubbles, places };
}

// § expectEachTextOnce
function expectEachTextOnce(events: Event[]) {
  const bubbles = bubblesOf(events);
  for (const scope of new Set([...blocks, ...bubbles].map((item) => item.scope))) {
    for (const voice of ['text', 'reasoning'] as const) {
      const said = blocks.filter((block) => block.scope === scope && block.voice === voice);
      const pattern = said.map((block) => {
        const literal = squeezed(block.text).replace(/[\\^$.*+?()[\]{}|]/g, '\\$&');
        return block.garbled ? '.*' : block.optional ? `(${literal})?` : literal;
      });
      const shown = bubbles.filter((bubble) => bubble.scope === scope).map((bubble) => bubble[voice]);
      expect(squeezed(shown.join('')), `${voice} of ${scope}`).toMatch(new RegExp(`^${pattern.join('')}$`));
    }
  }
}

// § resultOf
const resultOf = (events: Event[], id: string) =>
  events.filter((event) => event.type === 'tool_result' && event.data.toolCallId === id).pop()?.data;

// § announcedIn
const announcedIn = (events: Event[]): string[] =>
  events
    .filter((event) => event.type === 'stream_chunk' && event.data.chunkType === 'tools_calling')
    .flatMap((event) => event.data.toolsCalling ?? [])
    .map((call) => call.id);

// § text-duplicated
test('no text or reasoning is shown twice', () => {
  expectEachTextOnce(run());
});

// § text-lost
test('all text and reasoning is shown', () => {
  expectEachTextOnce(run());
});

// § subagent-leak
test('content is shown in the scope that it comes from', () => {
  const events = run();
  for (const call of toolCalls) {
    const mentions = events.filter(
      (event) => announcedIn([event]).includes(call.id) || resultOf([event], call.id),
    );
    expect([...new Set(mentions.map(scopeOf))], `scope of ${call.id}`).toEqual([call.scope]);
  }
  expectEachTextOnce(events);
});

// § step-extra
test('an assistant message opens only where the wire has a boundary', () => {
  const events = run();
  for (const { scope, count } of stepCounts) {
    const { bubbles, places } = placesIn(events, scope);
    let before = { step: 1, last: 0, spare: 0 };
    for (const place of places.filter((place) => place.first >= 0).sort((a, b) => a.first - b.first)) {
      const allowed = Math.abs(place.step - before.step) + before.spare + Number(place.maySplit);
      const opened = place.last - before.last;
      expect(opened, `messages opened before ${place.callId ?? place.text}`).toBeLessThanOrEqual(allowed);
      // Where text may be split off, the split may also come just after it.
      before = { ...place, spare: Number(place.maySplit && opened < allowed) };
    }
    const trailing = bubbles.length - 1 - before.last;
    expect(trailing, 'empty messages at the end').toBeLessThanOrEqual(count - before.step + before.spare);
  }
});

// § step-missing
test('each model message gets an assistant message of its own', () => {
  const events = run();
  for (const { scope } of stepCounts) {
    const firm = placesIn(events, scope).places.filter((place) => place.firm);
    firm.forEach((place, index) => {
      const before = firm[index - 1];
      const earliest = before && before.step < place.step ? before.last + 1 : 0;
      expect(place.first, `the message that shows ${place.callId ?? place.text}`).toBeGreaterThanOrEqual(earliest);
    });
  }
});

// § tool-call-lost
test('every call is announced', () => {
  const announced = announcedIn(run());
  for (const call of toolCalls) expect(announced).toContain(call.id);
});

// § tool-call-repeated
test('each call is announced in one step', () => {
  const bubbles = bubblesOf(run());
  for (const { id } of toolCalls) {
    expect(bubbles.filter((bubble) => bubble.callIds.includes(id)).length, `steps that list ${id}`).toBe(1);
  }
});

// § tool-call-invented
test('only what is a tool call on the wire is announced as one', () => {
  expect(announcedIn(run()).filter((id) => !callIdsOnWire.includes(id))).toEqual([]);
});

// § tool-result-lost
test('every result becomes a tool_result', () => {
  const events = run();
  for (const { id } of toolResults) expect(resultOf(events, id), `result of ${id}`).toBeDefined();
});

// § tool-result-unknown
test('a tool_result follows the announcement of its id', () => {
  const events = run();
  events.forEach((event, index) => {
    const id = event.data.toolCallId;
    if (event.type === 'tool_result' && resultOf(events, id) === event.data && !strayResultIds.includes(id)) {
      expect(announcedIn(events.slice(0, index))).toContain(id);
    }
  });
  for (const { id } of toolResults) expect(resultOf(events, id), `result of ${id}`).toBeDefined();
});

// § tool-result-empty
test('a result with content keeps some', () => {
  const events = run();
  for (const { id } of toolResults.filter((result) => result.hasContent)) {
    const content = resultOf(events, id)?.content;
    expect(content, `content of ${id}`).toBeTypeOf('string');
    expect(blankContents, `content of ${id} is blank`).not.toContain(content.trim());
  }
});

// § tool-outcome-wrong
test('a result is an error exactly if the call failed', () => {
  const events = run();
  for (const { id, failed } of toolResults) {
    expect(resultOf(events, id), `result of ${id}`).toBeDefined();
    expect(Boolean(resultOf(events, id).isError), `isError of ${id}`).toBe(failed);
  }
});

// § todos-stale
test('the result of a todo tool carries the current list', () => {
  const events = run();
  for (const { id, todos, isWhole } of todoLists) {
    const items = resultOf(events, id)?.pluginState?.todos?.items;
    expect(items, `pluginState.todos.items of ${id}`).toBeInstanceOf(Array);
    for (const { labels, statuses } of todos) {
      const isShown = items.some(
        (item: any) => statuses.includes(item.status) && (!labels.length || labels.includes(item.text)),
      );
      expect(isShown, `${id} shows ${labels[0]} as ${statuses.join(' or ')}`).toBe(true);
    }
    if (isWhole) expect(items).toHaveLength(todos.length);
  }
});

// § expectTokens
function expectTokens(usage: any, truth: any, what: string) {
  for (const key of ['totalOutputTokens', 'totalInputTokens']) {
    if (typeof usage?.[key] !== 'number' || truth[key] === null) continue;
    if (truth.mayBeLess) expect(usage[key], `${key} of ${what}`).toBeLessThanOrEqual(truth[key]);
    else expect(usage[key], `${key} of ${what}`).toBe(truth[key]);
  }
}

// § usage-wrong
test('token counts are the authoritative ones', () => {
  const events = run();
  const { bubbles, places } = placesIn(events, 'main');
  const startOf = (step: number) => places.find((place) => place.step === step && place.first >= 0)?.first;
  for (const truth of stepTokens) {
    const [from, until] = [startOf(truth.step), truth.isLast ? bubbles.length : startOf(truth.step + 1)];
    if (from === undefined || until === undefined) continue;
    expectTokens(bubbles.slice(from, until).filter((bubble) => bubble.usage).pop()?.usage, truth, `step ${truth.step}`);
  }
  const reports = turnTokens.areOnMessages
    ? bubbles.map((bubble) => bubble.usage).filter(Boolean)
    : events.filter((event) => event.data.phase === 'result_usage').map((event) => event.data.usage);
  if (reports.length === turnTokens.totals.length) {
    reports.forEach((usage, index) => expectTokens(usage, turnTokens.totals[index], 'the turn'));
  }
});

// § ending-wrong
test('the run is shown to end as it really did', () => {
  // The executor holds terminal events back, and uses only the last.
  const last = run()
    .filter((event) => ['error', 'agent_runtime_end'].includes(event.type) && scopeOf(event) === 'main')
    .pop();
  expect(last?.type, `the last terminal event, when the ending is ${trueEnding.name}`).toBe(trueEnding.event);
  if (trueEnding.event === 'error') {
    expect(trueEnding.wrongGuides, 'the guide is for another cause').not.toContain(last?.data.code);
    if (trueEnding.guide) expect(last?.data.code, 'the guide').toBe(trueEnding.guide);
  } else {
    expect(last?.data.reason === 'interrupted', 'shown as a stop').toBe(trueEnding.name === 'interrupted');
  }
});

// § adapter-crashed
test('the adapter takes every line without throwing', () => {
  for (const event of run()) expect(event.type).toBeTypeOf('string');
});
