"""Everything that only LobeHub has: its adapters, host, executor, exports and row checks."""
