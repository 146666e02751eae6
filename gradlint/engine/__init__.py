"""Running rules on files. `engine.check.check` is the way in; the rest serves it or batches it."""
