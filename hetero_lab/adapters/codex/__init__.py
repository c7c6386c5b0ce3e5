"""Codex, as `codex exec --json` and as the app-server."""
