"""GRD4: eval mode."""
