"""GRD2: custom Functions."""
