"""Finding sessions, and turning their bytes into records."""
