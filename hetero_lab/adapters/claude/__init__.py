"""Claude Code's stream-json, and the agents that print the same."""
