"""GRD3: dtype and device."""
