"""Running the user's own adapter: Python, JavaScript or any command."""
