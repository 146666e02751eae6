"""Questions that rules ask of the facts."""
