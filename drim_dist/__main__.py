"""`python -m drim_dist` is the `drim-dist` command."""

from drim_dist.cli import main

main()
