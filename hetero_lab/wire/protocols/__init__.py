"""Each module reads one protocol into wire facts."""
