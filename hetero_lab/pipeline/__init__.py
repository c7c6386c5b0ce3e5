"""This package takes a session through every layer, and builds its frames."""
