// A small adapter for Claude Code and Codex that is right, unless it is given a fault.
const STATUS: Record<string, string> = { pending: 'todo', in_progress: 'processing', completed: 'completed' };

export const withFault = (fault?: string) => (agent: string) => {
  let out: any[] = [];
  let tools: any[] = [];
  let messageId: string | undefined;
  let streamed = '';
  let echoed: any;
  let quota = false;
  const inputs = new Map<string, any>();
  const emit = (type: string, data: any = {}) => out.push({ type, stepIndex: 0, data });
  const tokens = (usage: any) => ({ totalOutputTokens: usage.output_tokens });

  const newStep = () => {
    if (fault !== 'tool-call-repeated') tools = [];
    if (fault !== 'step-missing') emit('stream_start', { newStep: true });
  };
  const enter = (id: string) => {
    if (messageId && id !== messageId) newStep();
    messageId = id;
  };
  const say = (voice: string, text: string, scope = {}) => {
    if (!text || (fault === 'text-lost' && voice === 'text')) return;
    emit('stream_chunk', { chunkType: voice, [voice === 'text' ? 'content' : voice]: text, ...scope });
  };
  const announce = (id: string, apiName: string, input: any, scope: any = {}) => {
    if (fault === 'tool-call-lost') return;
    const call = { id, apiName, arguments: JSON.stringify(fault === 'tool-call-wrong' ? {} : input), identifier: agent, type: 'default' };
    const toolsCalling = scope.subagent ? [call] : (tools = [...tools, call]);
    emit('stream_chunk', { chunkType: 'tools_calling', toolsCalling, ...scope });
  };
  const answer = (id: string, content: string, failed: boolean, more = {}) => {
    if (fault === 'tool-result-lost') return;
    const toolCallId = fault === 'tool-result-unknown' ? `${id}-result` : id;
    if (fault === 'tool-result-wrong') content = 'WRONG';
    emit('tool_result', { toolCallId, content, isError: failed && fault !== 'tool-outcome-wrong', ...more });
    if (fault !== 'tool-unclosed') emit('tool_end', { toolCallId: id, isSuccess: !failed, ...more });
  };
  const textOf = (content: any): string => {
    if (typeof content === 'string') return content;
    if (fault === 'adapter-crashed') return content.map((part: any) => part.text.trim()).join('');
    return content.map((part: any) => part.text ?? (fault === 'tool-result-empty' ? '' : part.type)).join('');
  };

  const claude = (raw: any) => {
    const parentToolCallId = fault === 'subagent-leak' ? null : raw.parent_tool_use_id;
    const scope = parentToolCallId ? { subagent: { parentToolCallId, subagentMessageId: raw.message?.id } } : {};
    const { event } = raw;
    if (event?.type === 'message_start') enter(event.message.id);
    if (event?.delta?.text || event?.delta?.thinking) {
      streamed += event.delta.text ?? event.delta.thinking;
      say(event.delta.text ? 'text' : 'reasoning', event.delta.text ?? event.delta.thinking);
    }
    if (event?.type === 'message_delta') {
      const usage = fault === 'usage-wrong' ? (echoed ?? event.usage) : event.usage;
      emit('step_complete', { phase: 'turn_metadata', usage: tokens(usage) });
    }
    for (const block of raw.type === 'assistant' ? raw.message.content : []) {
      if (!parentToolCallId) enter(raw.message.id);
      echoed = raw.message.usage;
      if (block.type === 'tool_use') {
        if (fault === 'step-extra' && tools.length) newStep();
        inputs.set(block.id, block.input);
        announce(block.id, block.name, block.input, scope);
      } else {
        const said = raw.parent_tool_use_id || fault === 'text-duplicated' ? 0 : streamed.length;
        say(block.type === 'text' ? 'text' : 'reasoning', (block.text ?? block.thinking).slice(said), scope);
        if (!raw.parent_tool_use_id) streamed = '';
      }
    }
    for (const block of raw.type === 'user' ? raw.message.content : []) {
      if (block.type !== 'tool_result') continue;
      const todos = fault === 'todos-stale' ? undefined : inputs.get(block.tool_use_id)?.todos;
      const items = todos?.map((todo: any) => ({ text: todo.content, status: STATUS[todo.status] }));
      const state = items ? { pluginState: { todos: { items } } } : {};
      answer(block.tool_use_id, textOf(block.content), Boolean(block.is_error), { ...state, ...scope });
    }
    if (raw.type === 'rate_limit_event') quota = raw.rate_limit_info.status === 'rejected';
    if (raw.type === 'result' && !raw.is_error) emit('agent_runtime_end');
    else if (raw.type === 'result') emit('error', { message: raw.result, code: quota ? 'rate_limit' : undefined });
  };

  let failed = false;
  const codex = ({ type, item, message, error }: any) => {
    if (failed) return;
    if (type === 'turn.completed') emit('agent_runtime_end');
    else if (type === 'turn.failed' || (type === 'error' && fault === 'ending-wrong')) {
      failed = true;
      emit('error', { message: message ?? error.message });
    } else if (type === 'error') emit('stream_retry', { message });
    else if (item?.type === 'agent_message') {
      if (tools.length) newStep();
      say('text', item.text);
    } else if (item?.type === 'reasoning' && fault !== 'tool-call-invented') say('reasoning', item.text);
    else if (item) {
      if (!inputs.has(item.id)) announce(item.id, item.type, item);
      inputs.set(item.id, item);
      if (type === 'item.completed') answer(item.id, item.aggregated_output ?? 'done', item.status === 'failed');
    }
  };

  return {
    adapt(raw: any) {
      out = [];
      (agent === 'codex' ? codex : claude)(raw);
      return out;
    },
    flush: () => [],
  };
};
