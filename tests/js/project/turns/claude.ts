import { Chunk, type StreamEvent } from "../events";

export class ClaudeAdapter {
  private step = 0;
  private messageId?: string;
  private tools: object[] = [];

  adapt(raw: any): StreamEvent[] {
    if (raw.type === "assistant") return this.onAssistant(raw.message);
    if (raw.type === "user") return raw.message.content.flatMap((block: any) => this.onResult(block));
    if (raw.subtype === "api_retry") return [this.event("stream_retry", { of: raw.max_attempts })];
    if (raw.type !== "result") return [];
    if (!process.env.QUIET_ADAPTER) {
      console.log('{"value":[{"type":"printed, not returned"}]}');
      process.stdout.write("no newline");
    }
    return [this.event("agent_runtime_end", { at: new Date().toISOString() })];
  }

  flush(): StreamEvent[] {
    return [];
  }

  private onAssistant(message: any): StreamEvent[] {
    const events: StreamEvent[] = [];
    if (message.id !== this.messageId) {
      const newStep = this.messageId !== undefined;
      if (newStep) this.step += 1;
      this.messageId = message.id;
      this.tools = [];
      events.push(this.event("stream_start", { newStep, messageId: message.id }));
    }
    for (const block of message.content) {
      if (block.type === "text") {
        events.push(this.event("stream_chunk", { chunkType: Chunk.Text, content: block.text }));
      } else if (block.type === "tool_use") {
        // The same array goes out again and again, as in real adapters.
        this.tools.push({ id: block.id, apiName: block.name, arguments: JSON.stringify(block.input) });
        events.push(this.event("stream_chunk", { chunkType: Chunk.Tools, toolsCalling: this.tools }));
      }
    }
    return events;
  }

  private onResult(block: any): StreamEvent[] {
    if (block.type !== "tool_result") return [];
    return [this.event("tool_result", { toolCallId: block.tool_use_id, content: block.content })];
  }

  private event(type: string, data: object): StreamEvent {
    return { type, stepIndex: this.step, timestamp: Date.now(), data };
  }
}
