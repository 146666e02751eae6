"""The `--gradlint` option of pytest."""
