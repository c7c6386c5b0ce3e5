// A whole reducer for LobeHub's events. It is right, unless it is given a fault.
export const withFault = (fault?: string) => {
  const is = (name: string) => fault === name;
  const turn = (id: string, key?: string) => ({ id, key, content: '', reasoning: '', tools: [] as any[] });
  const texts = ({ content, reasoning }: any) => ({ ...(content && { content }), ...(reasoning && { reasoning }) });

  const createMainAgentRunState = (id: string) => ({ seed: id, spine: id, main: turn(id), origin: {}, runs: new Map(), closed: new Set(), steps: 0 });

  const reduceMainAgent = (state: any, { type, data }: any, { newId }: any) => {
    const intents: any[] = [];
    const emit = (kind: string, fields: object) => intents.push({ kind, ...fields });
    const origin = { ...(data.model && { model: data.model }), ...(data.provider && { provider: data.provider }) };
    const scope = is('subagents-in-main') ? undefined : data.subagent?.parentToolCallId;

    const message = (run: any, role: string, content: string, parentId: string, more = {}) => {
      const messageId = newId('message');
      const threadId = is('report-without-thread') && role === 'assistant' && content ? undefined : run.threadId;
      emit('createMessage', { messageId, role, content, parentId, threadId, ...more });
      return messageId;
    };
    const save = (run: any) => {
      if (!is('subagent-text-unsaved')) emit('persistContent', { threadId: run.threadId, messageId: run.turn.id, ...texts(run.turn) });
    };
    const close = (parent: string, report?: string) => {
      const run = state.runs.get(parent);
      state.runs.delete(parent);
      state.closed.add(parent);
      save(run);
      if (report && !is('report-lost')) message(run, 'assistant', report, run.turn.id);
      if (!is('thread-left-open')) emit('finalizeThread', { threadId: run.threadId });
    };
    const enter = () => {
      const { subagentMessageId, spawnMetadata: spawn = {} } = data.subagent;
      let run = state.runs.get(scope);
      if (!run || (is('thread-per-message') && run.turn.key !== subagentMessageId)) {
        if (run) close(scope);
        state.closed.delete(scope);
        state.runs.set(scope, (run = { threadId: newId('thread'), known: new Set() }));
        const source = is('thread-off-seed') ? state.seed : state.main.id;
        const title = is('thread-untitled') ? 'Subagent' : spawn.description?.slice(0, 80) || spawn.subagentType || 'Subagent';
        emit('createThread', { threadId: run.threadId, sourceToolCallId: scope, sourceMessageId: source, title, subagentType: spawn.subagentType });
        run.prompt = message(run, 'user', is('prompt-lost') ? '' : (spawn.prompt ?? ''), source);
        run.turn = turn(run.prompt);
      } else if (!subagentMessageId || subagentMessageId === run.turn.key || is('subagent-steps-merged')) return run;
      else save(run);
      const parent = is('thread-forks') ? run.prompt : run.turn.id;
      run.turn = turn(message(run, 'assistant', '', parent, { subagentMessageId }), subagentMessageId);
      return run;
    };
    const chunk = (own: any, known: Set<string>, more = {}) => {
      if (data.chunkType === 'text') own.content = is('last-chunk-wins') ? data.content : own.content + data.content;
      if (data.chunkType === 'reasoning' && !is('reasoning-lost')) own[is('reasoning-as-text') ? 'content' : 'reasoning'] += data.reasoning;
      if (data.chunkType !== 'tools_calling') return;
      own.tools = is('list-not-cumulative') ? [] : own.tools.map((tool: any) => ({ ...tool, isNew: false }));
      for (const payload of data.toolsCalling) {
        if (known.has(payload.id) && !is('calls-not-deduplicated')) continue;
        known.add(payload.id);
        own.tools[is('calls-reversed') ? 'unshift' : 'push']({ payload, toolMessageId: newId('message'), isNew: true });
        if (own === state.main) [state.lastTool, state.spine] = [own.tools.at(-1).toolMessageId, own.id];
      }
      const early = is('saves-only-at-steps') || (is('subagent-text-unsaved') && scope) ? {} : texts(own);
      emit('persistToolBatch', { assistantMessageId: own.id, tools: own.tools, ...early, ...more });
    };
    const flush = () => emit('persistAssistant', { messageId: state.main.id, ...texts(state.main), ...state.origin });
    const ownerOf = (id: string) => [...state.runs.values()].find((run: any) => run.known.has(id));

    if (type === 'stream_start' && !scope) {
      if (!data.newStep) {
        state.origin = { ...state.origin, ...origin };
        state.main.key ??= data.messageId;
        emit('persistAssistant', { messageId: state.main.id, ...origin });
      } else if (!data.messageId || data.messageId !== state.main.key) {
        if (is('third-step-merged') && ++state.steps === 2) return { state, intents };
        if (!is('no-flush-at-step')) flush();
        const last = state.main;
        const signal = is('signal-lost') ? undefined : data.externalSignal;
        state.main = turn(newId('message'), data.messageId);
        if (is('text-not-cleared')) state.main.content = last.content;
        if (is('reasoning-not-cleared')) state.main.reasoning = last.reasoning;
        if (is('tools-not-cleared')) state.main.tools = last.tools;
        let parentId = signal && !is('signal-off-spine') ? (state.lastTool ?? state.spine) : state.spine;
        if (is('chain-through-tools') && !signal) parentId = (last.id === state.spine && last.tools.at(-1)?.toolMessageId) || parentId;
        if (is('chain-from-seed')) parentId = state.seed;
        if (is('parent-unknown')) parentId = 'nothing';
        emit('createAssistant', { messageId: state.main.id, parentId, mainMessageId: data.messageId, ...state.origin, ...(signal && { signal }) });
        if (!signal) state.spine = state.main.id;
        state.previous = last;
      }
    } else if (data.chunkType === 'tool_state') {
      if (!is('state-lost')) emit('updateToolState', { ...data, threadId: ownerOf(data.toolCallId)?.threadId });
    } else if (type === 'stream_chunk' && !scope) {
      chunk(state.main, (state.main.known ??= new Set()));
      if (is('saves-every-chunk')) flush();
    } else if (type === 'stream_chunk' && !state.closed.has(scope)) {
      const run = enter();
      chunk(run.turn, run.known, { threadId: run.threadId, subagentMessageId: run.turn.key });
    } else if (type === 'tool_result') {
      const result = { ...data, threadId: is('subagent-results-lost') ? undefined : ownerOf(data.toolCallId)?.threadId };
      if (is('result-to-last-call') && !scope) result.toolCallId = state.main.tools.at(-1)?.payload.id;
      if (is('result-cut')) result.content = data.content?.slice(0, 20);
      if (is('failure-lost')) result.isError = false;
      if (is('state-lost')) result.pluginState = undefined;
      emit('resolveToolResult', result);
      if (state.runs.has(data.toolCallId)) close(data.toolCallId, data.content);
    } else if (data.phase === 'turn_metadata') {
      const run = is('subagent-usage-in-main') ? undefined : state.runs.get(scope);
      if (!scope) state.origin = { ...state.origin, ...origin };
      const own = run?.turn ?? ((is('usage-on-previous') && state.previous) || state.main);
      if (run || !scope || is('subagent-usage-in-main')) emit('recordUsage', { messageId: own.id, threadId: run?.threadId, usage: data.usage, ...origin });
    } else if (type === 'agent_runtime_end' || type === 'error') {
      const squeezed = (text = '') => text.trim().split(/\s+/).join(' ');
      const clearContent = data.clearEchoedContent && !is('echo-kept') && squeezed(state.main.content) === squeezed(data.stderr || data.message);
      if (clearContent && type === 'error') state.main.content = '';
      if (!is('no-flush-at-end')) flush();
      if (type === 'error' && !is('error-lost')) emit('setError', { messageId: state.main.id, errorData: data, clearContent });
      for (const parent of [...state.runs.keys()]) close(parent);
    }
    return { state, intents };
  };
  return { createMainAgentRunState, reduceMainAgent };
};
