"""Scoring and choosing policies, in a model and in real trials. It trains nothing."""
