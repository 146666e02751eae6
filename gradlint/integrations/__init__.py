"""Thin adapters for other tools."""
