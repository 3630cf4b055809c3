"""Datasets, their cache and the batches of a training run."""
