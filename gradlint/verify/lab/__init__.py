"""Calling the user's function under controlled conditions, and watching what it does."""
