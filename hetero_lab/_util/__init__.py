"""Small helpers that know nothing about agents or apps."""
