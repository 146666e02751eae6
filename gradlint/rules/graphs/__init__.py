"""GRD5: cut graphs."""
