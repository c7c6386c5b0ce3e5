"""This package reads what the CLI really did from its raw events alone."""
