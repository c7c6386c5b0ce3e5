"""These commands record a CLI, or print the command that repeats a run."""
