"""What the code means: names, classes and values."""
