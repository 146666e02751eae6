"""The child process, and the ways of reaching a check inside it."""
