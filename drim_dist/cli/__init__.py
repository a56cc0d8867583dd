"""The `drim-dist` command. Each module here holds a few commands, and imports lazily."""

from importlib import import_module
from pkgutil import iter_modules

from drim_dist.cli.app import app, run


def main() -> None:
    for module in iter_modules(__path__):
        import_module(f"{__name__}.{module.name}")
    run(app)
