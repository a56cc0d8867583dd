"""The training loop, its batches, tables and checkpoints."""
