"""What an app showed, in neutral terms, paired with the wire facts behind it."""
