"""Each module translates the events of one app vocabulary into shown events."""
