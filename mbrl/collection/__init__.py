"""Real steps: the collector, exploration, sharing among forks and workers, recordings and screens."""
