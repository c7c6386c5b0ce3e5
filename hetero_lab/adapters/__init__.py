"""This package runs an adapter: built in, Python, JavaScript or any command."""
