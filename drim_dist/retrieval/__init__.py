"""Indexes, shards, the K × N merge and filters."""
