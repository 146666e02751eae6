"""The language server. `features.create_server` is the way in."""
