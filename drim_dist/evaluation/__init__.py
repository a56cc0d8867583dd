"""Metrics, the comparison of models and its report."""
