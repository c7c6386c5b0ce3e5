"""Questions about fields, on any JSON Lines: paths, co-occurrence, census, audit, drift."""
