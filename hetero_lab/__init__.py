"""A workbench for debugging the event streams of coding-agent CLIs."""
