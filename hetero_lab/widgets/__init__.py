"""The workbench and its views."""
