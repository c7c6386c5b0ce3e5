// A small adapter for Claude Code, laid out like a real project: several files, extensionless
// imports and stray prints.
import { ClaudeAdapter } from "./turns/claude";

export { createMainAgentRunState, reduceMainAgent } from "./rows/reducer";

if (!process.env.QUIET_ADAPTER) console.log("registry loaded");

export function createAdapter(agentType: string): ClaudeAdapter {
  if (agentType !== "claude-code") throw new Error(`Unknown agent type: ${agentType}`);
  return new ClaudeAdapter();
}
