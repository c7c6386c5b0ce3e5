"""These small helpers know nothing about agents or apps."""
