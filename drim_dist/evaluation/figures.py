"""The report's figures, as SVG. They hold only our own labels and numbers, never a user's text."""

import io
import math
from collections.abc import Mapping
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from sklearn.manifold import TSNE

from drim_dist.evaluation.diagnostics import TOP_N, Diagnosis
from drim_dist.evaluation.study import COLUMNS, HEADLINE, TITLES, Study

MAPPED_MODELS = ("mind", "drim-entropy", "drim-mean", "drim-div")
MAPPED_USERS = 200
WIDTH = 10.0

COLOURS = {
    "popularity": "#8a8f98",
    "past_purchases": "#3d4450",
    "popular": "#8a8f98",
    "youtube-dnn": "#8c613c",
    "comirec-sa": "#cc79a7",
    "comirec-dr": "#e69f00",
    "mind": "#d55e00",
    "drim-entropy": "#009e73",
    "drim-mean": "#56b4e9",
    "drim-div": "#0061a8",
}
INTEREST_COLOURS = [
    matplotlib.colors.to_hex(matplotlib.colormaps["tab20"](shade))
    for shade in (*range(1, 20, 2), *range(0, 12, 2))
]
STYLE: dict[Any, Any] = {
    "font.size": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#8a8f98",
    "axes.titlelocation": "left",
    "axes.titlesize": 11,
    "axes.axisbelow": True,
    "grid.color": "#e6e8eb",
    "legend.frameon": False,
    "svg.hashsalt": "drim-dist",
}


def draw(study: Study) -> dict[str, bytes]:
    """Each figure that the study has the material for."""
    diagnoses = {name: entry.diagnosis for name, entry in study.entries.items()}
    several = {name: each for name, each in diagnoses.items() if each.has_several_interests}
    with matplotlib.rc_context():
        matplotlib.rcdefaults()
        matplotlib.rcParams.update(STYLE)
        figures = {
            "curves": learning_curves(study),
            "maps": interest_maps(several),
            "separation": separation(several),
            "hits": hit_shares(several),
            "variety": variety(diagnoses),
            "lengths": by_history_length(study),
        }
        return {name: _svg(figure) for name, figure in figures.items() if figure}


def learning_curves(study: Study) -> Figure | None:
    curves = {name: e.manifest.curve for name, e in study.entries.items() if e.manifest.curve}
    if not curves:
        return None
    validated = all(curve[0].validation for curve in curves.values())
    metrics = ["loss", HEADLINE, f"ndcg@{TOP_N}"] if validated else ["loss"]
    figure, panels = _panels(len(metrics), height=3.5)
    for axes, metric in zip(panels, metrics, strict=True):
        for name, curve in curves.items():
            epochs = [point.epoch for point in curve]
            values = [({"loss": point.loss} | point.validation)[metric] for point in curve]
            saved = [epochs.index(study.entries[name].manifest.epochs)]
            axes.plot(
                epochs, values, "o-", markevery=saved, color=COLOURS[name], label=TITLES[name]
            )
        axes.set(title="Training loss", xlabel="Epoch")
        axes.set_xlim(left=0, right=axes.dataLim.x1 * 1.08)
        axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))
        axes.grid(axis="y")
        if metric != "loss":
            axes.set(title=f"Validation {COLUMNS[metric]}")
            axes.yaxis.set_major_formatter(_percent)
    _legend(figure, panels[0])
    return figure


def interest_maps(diagnoses: Mapping[str, Diagnosis]) -> Figure | None:
    """The paper's t-SNE figure: a line joins each user's two interests."""
    names = [name for name in MAPPED_MODELS if name in diagnoses]
    if not names:
        return None
    rows = 2 if len(names) == 4 else 1
    figure, panels = _panels(len(names), height=3.7 * rows, rows=rows)
    for axes, name in zip(panels, names, strict=True):
        lines = flattened(diagnoses[name].pairs[:MAPPED_USERS])
        axes.add_collection(LineCollection(list(lines), color=COLOURS[name], lw=0.7, alpha=0.45))
        axes.scatter(lines[..., 0], lines[..., 1], s=7, color=COLOURS[name], linewidths=0)
        axes.set(title=TITLES[name], xticks=[], yticks=[])
        axes.spines[:].set(visible=True, color="#d5d9de")
    return figure


def flattened(pairs: np.ndarray) -> np.ndarray:
    """Vectors `[B, 2, D]` as points `[B, 2, 2]`."""
    points = pairs.reshape(-1, pairs.shape[2])
    perplexity = min(30, max(1, (len(points) - 1) / 3))
    mapping = TSNE(perplexity=perplexity, init="random", max_iter=500, random_state=0)
    return mapping.fit_transform(points).reshape(-1, 2, 2)


def separation(diagnoses: Mapping[str, Diagnosis]) -> Figure | None:
    if not diagnoses:
        return None
    figure, (left, right) = _panels(2, height=_height(diagnoses))
    _boxes(left, {name: each.cosines for name, each in diagnoses.items()}, "{:.2f}")
    _boxes(right, {name: each.overlaps for name, each in diagnoses.items()}, "{:.1%}")
    left.set(title="Cosine between interests", xlim=(min(0, left.dataLim.x0) - 0.02, 1.02))
    right.set(title=f"Overlap between their top {TOP_N}", xlim=(-0.02, 1.02))
    right.xaxis.set_major_formatter(_percent)
    return figure


def hit_shares(diagnoses: Mapping[str, Diagnosis]) -> Figure | None:
    hits = {name: each.hits for name, each in diagnoses.items() if each.hits.any()}
    if not hits:
        return None
    figure, (axes,) = _panels(1, height=_height(hits) + 0.2)
    shares = np.array([each / each.sum() for each in hits.values()])
    for interest, widths in enumerate(shares.T):
        bars = axes.barh(
            range(len(hits)),
            widths,
            height=0.7,
            left=shares[:, :interest].sum(1),
            color=INTEREST_COLOURS[interest],
            edgecolor="white",
            label=f"Interest {interest}",
        )
        labels = [f"{width:.0%}" if width >= 0.04 else "" for width in widths]
        axes.bar_label(bars, labels, label_type="center")
    _name_rows(axes, {name: f"{each.sum():,} hits" for name, each in hits.items()})
    axes.set(xlim=(0, 1), xticks=[])
    axes.spines[:].set_visible(False)
    _legend(figure, axes)
    return figure


def variety(diagnoses: Mapping[str, Diagnosis]) -> Figure:
    titles = {"coverage": "Catalogue coverage", "category_diversity": "Category diversity"}
    measures = {
        title: {name: each.summary[key] or 0.0 for name, each in diagnoses.items()}
        for key, title in titles.items()
        if any(each.summary[key] is not None for each in diagnoses.values())
    }
    figure, panels = _panels(len(measures), height=_height(diagnoses))
    for axes, (title, values) in zip(panels, measures.items(), strict=True):
        colours = [COLOURS[name] for name in values]
        axes.barh(range(len(values)), list(values.values()), height=0.6, color=colours)
        _name_rows(axes, {name: f"{value:.1%}" for name, value in values.items()})
        axes.set(title=title, xlim=(0, None))
        axes.xaxis.set_major_formatter(_percent)
    return figure


def by_history_length(study: Study) -> Figure:
    figure, panels = _panels(2, height=3.9)
    labels = [f"{label}\n({users.sum():,})" for label, users in study.bands.items()]
    nudges = (np.arange(len(study.scores)) - (len(study.scores) - 1) / 2) * 0.05
    for axes, metric in zip(panels, (HEADLINE, f"recall@{TOP_N}"), strict=True):
        for name, nudge in zip(study.scores, nudges, strict=True):
            means, lows, highs = np.array(study.by_band(name, metric)).T
            places = np.arange(len(labels)) + nudge
            axes.plot(places, means, "o-", markersize=4, color=COLOURS[name], label=TITLES[name])
            axes.vlines(places, lows, highs, color=COLOURS[name], linewidth=1, alpha=0.5)
        axes.set_xticks(range(len(labels)), labels)
        axes.set(title=COLUMNS[metric], xlabel="Events in the history", ylim=(0, None))
        axes.yaxis.set_major_formatter(_percent)
        axes.grid(axis="y")
    _legend(figure, panels[0])
    return figure


def _panels(count: int, height: float, rows: int = 1) -> tuple[Figure, list[Axes]]:
    figure = Figure((WIDTH, height), layout="constrained")
    grid = figure.subplots(
        rows, math.ceil(count / rows), squeeze=False, gridspec_kw={"wspace": 0.06}
    )
    return figure, list(grid.flat)


def _height(rows: Mapping[str, object]) -> float:
    return 0.7 + 0.36 * len(rows)


def _boxes(axes: Axes, samples: Mapping[str, np.ndarray], mean_format: str) -> None:
    for place, (name, values) in enumerate(samples.items()):
        low, first, median, third, high = np.quantile(values, [0.05, 0.25, 0.5, 0.75, 0.95])
        axes.plot([low, high], [place, place], color=COLOURS[name], linewidth=1)
        axes.barh(place, third - first, left=first, height=0.5, color=COLOURS[name])
        axes.plot(median, place, "o", color="white", markeredgecolor=COLOURS[name], clip_on=False)
    _name_rows(axes, {name: mean_format.format(each.mean()) for name, each in samples.items()})


def _name_rows(axes: Axes, notes: Mapping[str, str]) -> None:
    """Put each model's name on the left of its row, and a note on the right."""
    axes.set_yticks(range(len(notes)), [TITLES[name] for name in notes])
    axes.set_ylim(len(notes) - 0.4, -0.6)
    axes.tick_params(axis="y", length=0)
    axes.grid(axis="x")
    for place, note in enumerate(notes.values()):
        axes.text(1.02, place, note, va="center", transform=axes.get_yaxis_transform())


def _legend(figure: Figure, axes: Axes) -> None:
    handles, labels = axes.get_legend_handles_labels()
    columns = math.ceil(len(labels) / math.ceil(len(labels) / 6))
    figure.legend(handles, labels, loc="outside lower center", ncols=columns)


def _percent(share: float, _place: float) -> str:
    return f"{100 * share:.4g}%"


def _svg(figure: Figure) -> bytes:
    content = io.BytesIO()
    figure.savefig(content, format="svg", metadata={"Date": None})
    return content.getvalue()
