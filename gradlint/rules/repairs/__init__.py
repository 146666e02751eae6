"""Building the edits of fixes."""
