"""Comparing autograd with finite differences."""
