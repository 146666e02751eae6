"""GRD6: numerics."""
