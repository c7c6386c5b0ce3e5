"""Raw events to unified events: the built-in state machines, and the user's own."""
