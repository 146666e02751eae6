"""One module an experiment. Each changes one thing, and reports what that showed."""
