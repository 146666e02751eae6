"""GRD0: findings about the run itself, which the engine raises."""
