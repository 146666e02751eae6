"""Finding, decoding and parsing files."""
