"""Speed benchmarks. Each times a piece of work beside its peer, in the same run."""
