"""A study as a Markdown table, and as one HTML page that needs no other file."""

from base64 import b64encode
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined, select_autoescape

from drim_dist.config import Settings, defaults_for
from drim_dist.evaluation import figures
from drim_dist.evaluation.diagnostics import TOP_N
from drim_dist.evaluation.study import COLUMNS, HEADLINE, TITLES, Study

_TEMPLATES = Environment(
    loader=PackageLoader("drim_dist.evaluation"),
    autoescape=select_autoescape(["html"]),
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    keep_trailing_newline=True,
)
_TEMPLATES.filters |= {
    "count": "{:,}".format,
    "points": lambda share: f"{100 * share:.2f}",
    "signed": lambda share: f"{100 * share:+.2f}".replace("-", "−"),
}


def markdown_table(study: Study) -> str:
    return _render("table.md", study)


def html_report(study: Study) -> str:
    diagnoses = {name: entry.diagnosis for name, entry in study.entries.items()}
    several = [name for name, each in diagnoses.items() if each.has_several_interests]
    defaults = Settings.parse(**defaults_for(study.dataset.manifest.num_events)).decisive
    return _render(
        "report.html",
        study,
        images={name: b64encode(svg).decode() for name, svg in figures.draw(study).items()},
        colours=figures.COLOURS,
        interest_colours=figures.INTEREST_COLOURS[: study.recipe.num_interests],
        several=several,
        mapped_users=min([figures.MAPPED_USERS, *(len(diagnoses[name].pairs) for name in several)]),
        has_categories=any(len(each.diversities) for each in diagnoses.values()),
        changes={k: v for k, v in study.recipe.decisive.items() if v != defaults[k]},
    )


def _render(template: str, study: Study, **more: Any) -> str:
    best = {metric: max(row[metric].mean for row in study.table.values()) for metric in COLUMNS}
    return _TEMPLATES.get_template(template).render(
        study=study,
        facts=study.summary,
        best=best,
        columns=COLUMNS,
        headline=HEADLINE,
        titles=TITLES,
        top_n=TOP_N,
        **more,
    )
