"""What all commands share: flags made from settings, `--json`, and exit codes."""

import inspect
import json
import sys
from collections.abc import Callable
from typing import Annotated, Any, get_origin

import typer

from drim_dist.errors import DrimError
from drim_dist.options import Options
from drim_dist.progress import say

Result = dict[str, Any]
Command = Callable[..., Result]

RunArgument = Annotated[str, typer.Argument(metavar="RUN", help="A folder made by `train`.")]
DataArgument = Annotated[str, typer.Argument(metavar="DATA", help="A folder made by `prepare`.")]
OutOption = Annotated[str, typer.Option(help="The folder or s3:// address to write.")]


def new_app() -> typer.Typer:
    return typer.Typer(add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)


app = new_app()
app.info.help = "Turn a shop's event log into each user's best candidate items."
app.info.no_args_is_help = True


def run(commands: typer.Typer) -> None:
    try:
        commands()
    except (DrimError, OSError) as error:
        say(f"error: {error}")
        sys.exit(error.exit_code if isinstance(error, DrimError) else 1)


def show_fields(result: Result) -> None:
    for name, value in result.items():
        print(f"{name}: {value:.4g}" if isinstance(value, float) else f"{name}: {value}")


def report(result: Result, show: Callable[[Result], None], as_json: bool) -> None:
    if as_json:
        print(json.dumps(result, default=str))
    else:
        show(result)
    sys.stdout.flush()


def command(
    show: Callable[[Result], None] = show_fields, into: typer.Typer = app
) -> Callable[[Command], Command]:
    """Register a function whose result is shown by `show`, or printed as JSON under `--json`.

    A parameter whose type is an `Options` class becomes one flag for each field of that class.
    """

    def register(function: Command) -> Command:
        parameters = inspect.signature(function).parameters
        groups = {
            name: each.annotation
            for name, each in parameters.items()
            if inspect.isclass(each.annotation) and issubclass(each.annotation, Options)
        }
        fields = {
            name: field for group in groups.values() for name, field in group.model_fields.items()
        }

        def invoke(**values: Any) -> None:
            as_json = values.pop("as_json")
            given = {name: v for name in fields if (v := values.pop(name)) is not None}
            for name, group in groups.items():
                values[name] = group.parse(
                    **{f: given[f] for f in group.model_fields if f in given}
                )
            try:
                report(function(**values), show, as_json)
            except DrimError as error:
                if error.result:
                    report(error.result, show, as_json)
                raise

        plain = [each for name, each in parameters.items() if name not in groups]
        flags = [_flag(name, field) for name, field in fields.items()]
        as_json = _keyword("as_json", bool, typer.Option("--json", help="Print one JSON object."))
        invoke.__signature__ = inspect.Signature([*plain, *flags, as_json.replace(default=False)])  # type: ignore[attr-defined]
        into.command(function.__name__.replace("_", "-"), help=function.__doc__)(invoke)
        return function

    return register


def _flag(name: str, field: Any) -> inspect.Parameter:
    """A flag that yields text, for pydantic to validate, or None when it is not given.

    `Field(title=...)` names the flag's value in the help.
    """
    spelling = f"--{name.replace('_', '-')}"
    kind: Any = list[str] if get_origin(field.annotation) is list else str
    if field.annotation is bool:
        kind = bool
        spelling += f"/--no-{spelling[2:]}" if field.default else ""
    default = f" [default: {field.default}]" if field.default and kind is str else ""
    option = typer.Option(spelling, help=f"{field.description}{default}", metavar=field.title)
    return _keyword(name, kind | None, option)


def _keyword(name: str, kind: Any, option: Any) -> inspect.Parameter:
    return inspect.Parameter(
        name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=Annotated[kind, option]
    )
