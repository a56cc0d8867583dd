"""Candidates for every user, as Parquet parts and a manifest."""
