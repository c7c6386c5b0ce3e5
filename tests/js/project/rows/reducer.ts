import { Chunk, type StreamEvent } from "../events";

interface State {
  messageId: string;
  content: string;
  tools: { payload: any; toolMessageId: string; isNew: boolean }[];
}

export const createMainAgentRunState = (messageId: string): State => ({
  messageId,
  content: "",
  tools: [],
});

export function reduceMainAgent(state: State, { type, data }: StreamEvent, context: any) {
  const { messageId, content } = state;
  const saved = content ? [{ kind: "persistAssistant", messageId, content }] : [];
  if (type === "stream_start" && data.newStep) {
    const next = createMainAgentRunState(context.newId("message"));
    const created = { kind: "createAssistant", messageId: next.messageId, parentId: messageId };
    return { state: next, intents: [...saved, created] };
  }
  if (data.chunkType === Chunk.Text) {
    const next = { ...state, content: content + data.content };
    return { state: next, intents: [{ kind: "streamContent", messageId, content: next.content }] };
  }
  if (data.chunkType === Chunk.Tools) {
    if (!process.env.QUIET_ADAPTER) console.log("reducing tools");
    const tools = data.toolsCalling.map((payload: any, index: number) => ({
      payload,
      toolMessageId: state.tools[index]?.toolMessageId ?? context.newId("message"),
      isNew: index >= state.tools.length,
    }));
    const batch = { kind: "persistToolBatch", assistantMessageId: messageId, tools };
    return { state: { ...state, tools }, intents: [batch] };
  }
  if (type === "tool_result") return { state, intents: [{ kind: "resolveToolResult", ...data }] };
  return { state, intents: type === "agent_runtime_end" ? saved : [] };
}
