"""Workflows built on bundles: creation, training, experiments and the demo."""
