"""Unified events to intents to message rows."""
