"""What the views show, as plain JSON data. Nothing here imports a widget library."""
