"""GRD1: gradient checks."""
