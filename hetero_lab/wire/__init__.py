"""What the CLI really did, read from raw events alone. One module per protocol."""
