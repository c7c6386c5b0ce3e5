"""The built-in replay of how LobeHub turns events into rows."""
