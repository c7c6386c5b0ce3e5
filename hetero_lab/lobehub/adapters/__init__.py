"""The built-in replay of LobeHub's adapters, defects included."""
