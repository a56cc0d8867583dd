"""ray job submit --working-dir . -- python jobs/export_candidates.py RUN DATA --out DIR"""

import drim_dist
from drim_dist.cli.app import DataArgument, OutOption, Result, RunArgument, command, new_app, run
from drim_dist.cli.retrieval import show_export
from drim_dist.job import check_paths
from drim_dist.retrieval.options import ExportOptions

app = new_app()


@command(show_export, into=app)
def export_candidates(
    run: RunArgument, data: DataArgument, out: OutOption, options: ExportOptions
) -> Result:
    """Write every user's candidates on Ray workers, one unless --workers says more."""
    check_paths([run, data, options.allow, options.block], outputs=[out])
    return drim_dist.export(run, data, out, **{"workers": 1} | options.given)


if __name__ == "__main__":
    run(app)
