"""Every training setting, declared once, and the presets."""

from typing import Annotated, Any, Literal, Self

import yaml
from pydantic import BeforeValidator, Field, model_validator

from drim_dist.errors import InputError
from drim_dist.options import Options

ModelName = Literal[
    "drim-div",
    "drim-mean",
    "drim-entropy",
    "mind",
    "comirec-dr",
    "comirec-sa",
    "youtube-dnn",
    "popular",
]


class Settings(Options):
    """What decides a trained model, besides its data."""

    model: ModelName = "drim-div"
    """The model to train."""
    num_interests: int = Field(4, ge=1, le=16)
    """K, the most interests that a user has. `youtube-dnn` and `popular` have one."""
    active_interests: Literal["log2", "all"] = "log2"
    """`log2` gives a history of n events `max(1, min(K, log2 n))` interests, as MIND does."""
    dimension: int = Field(128, ge=2, le=1024)
    """D, the width of item and interest vectors."""
    history_length: int = Field(50, ge=1, le=1000)
    """L, how many of a user's latest events the model reads."""
    routing_rounds: int = Field(3, ge=1, le=10)
    """Rounds of dynamic routing."""
    recency: bool = True
    """Learn a vector for each position, and a weight for each position and interest."""
    blend: float = Field(0.7, ge=0)
    """Add this much of the mean of a user's capsules to each of them, as their common taste."""
    shrinkage: float = Field(4.0, ge=0)
    """Before a search, pull interests toward their mean: halfway for a history of this length."""
    residual: bool = True
    """Add the capsule to the MLP's output."""
    user_vectors: bool = False
    """Learn a vector for each user id. Off, a history and a profile alone decide the list."""
    similarity: Literal["cosine", "dot"] = "cosine"
    """How an interest scores an item."""
    temperature: float = Field(0.08, gt=0)
    """Scores are divided by this in the softmax."""
    separator_weight: float | None = Field(None, ge=0)
    """λ. Unset, each separator takes its own."""
    neighbours: int = Field(24, ge=0, le=256)
    """How many co-occurring items share in an item's vector."""
    attributes: bool = True
    """Let the attributes from `prepare --items` share in an item's vector."""
    popularity_tilt: float | None = Field(None, ge=0, le=1)
    """Multiply an item's scores by its count to this power. Unset, validation chooses it."""

    negatives: int = Field(1024, ge=1, le=65536)
    """M, the negatives of the sampled softmax."""
    share_negatives: bool = True
    """One set of negatives serves the whole batch. Off, each example draws its own."""
    popular_negatives: float = Field(0.5, ge=0, le=0.9)
    """The share of negatives drawn by popularity. The rest are uniform."""
    focus: float = Field(0.2, ge=0, le=1)
    """Weigh each example by its target's probability to this power, so that strays count less."""
    dropout: float = Field(0.3, ge=0, lt=1)
    """Dropout on the history's vectors."""
    lookahead: int = Field(0, ge=0, le=100)
    """Half the examples hide up to this many of their newest events, to predict further ahead."""
    batch_size: int = Field(1024, ge=1, le=1 << 20)
    """Examples in a step, over all workers."""
    span: int = Field(16, ge=1)
    """Up to this many consecutive targets of a user share a batch, and so their history."""
    learning_rate: float = Field(0.003, gt=0)
    """Adam's rate for the encoder."""
    table_optimiser: Literal["adagrad", "adam", "sgd"] = "adagrad"
    """How touched table rows are updated. `adagrad` is row-wise."""
    table_learning_rate: float = Field(0.1, gt=0)
    """The rate for the tables."""
    averaging: float = Field(2.0, ge=0)
    """Validate and save a moving average of the weights over about this many epochs."""
    epochs: int | None = Field(None, ge=1)
    """Run exactly this many passes. Unset, training stops by itself on validation."""
    max_epochs: int = Field(100, ge=1)
    """The most passes when training stops by itself."""
    patience: int = Field(5, ge=1)
    """Stop when this many validations in a row have gained under 0.3% in all."""
    seed: int = Field(0, ge=0, lt=1 << 31)
    """Decides starting weights, the order of examples, negatives and dropout."""

    kernels: Literal["auto", "reference"] = "auto"
    """`reference` swaps the fused kernels for plain PyTorch."""
    checkpoint_minutes: float = Field(10.0, ge=0)
    """Checkpoint at least this often, besides after each epoch."""

    @model_validator(mode="after")
    def _negatives_fit_in_memory(self) -> Self:
        if not self.share_negatives and self.negatives * self.batch_size > MAX_OWN_NEGATIVES:
            raise ValueError(
                f"share_negatives=false with {self.negatives} negatives for each of "
                f"{self.batch_size} examples looks up over {MAX_OWN_NEGATIVES:,} rows a step. "
                "Lower negatives or batch_size"
            )
        return self

    def fused_on(self, device_type: str) -> bool:
        """Whether the Numba kernels do the work on this kind of device."""
        return device_type == "cpu" and self.kernels == "auto"

    @property
    def decisive(self) -> dict[str, Any]:
        """The settings that a resumed run must keep."""
        return self.model_dump(exclude={"kernels", "checkpoint_minutes"})


MAX_OWN_NEGATIVES = 1 << 22

LARGE_LOG_EVENTS = 3_000_000
LARGE_LOG = {
    "dimension": 64,
    "neighbours": 8,
    "negatives": 512,
    "batch_size": 8192,
    "span": 32,
    "patience": 3,
}


def defaults_for(num_events: int) -> dict[str, Any]:
    """The defaults that differ for a large log, where the cost of an epoch matters most."""
    return LARGE_LOG if num_events > LARGE_LOG_EVENTS else {}


_PAPER = {
    "dimension": 36,
    "recency": False,
    "blend": 0.0,
    "shrinkage": 0.0,
    "residual": False,
    "user_vectors": True,
    "similarity": "dot",
    "temperature": 1.0,
    "neighbours": 0,
    "attributes": False,
    "popularity_tilt": 0.0,
    "negatives": 5,
    "share_negatives": False,
    "popular_negatives": 0.0,
    "focus": 0.0,
    "dropout": 0.0,
    "learning_rate": 0.001,
    "table_optimiser": "adam",
    "table_learning_rate": 0.001,
    "averaging": 0.0,
    # The paper gives neither. Its recipe stays near popularity for many epochs before it gains.
    "separator_weight": 0.1,
    "patience": 20,
}
PRESETS: dict[str, dict[str, Any]] = {
    "default": {},
    "paper-books": _PAPER | {"history_length": 10},
    "paper-ours": _PAPER | {"history_length": 50},
}


_Path = Annotated[str | None, BeforeValidator(lambda path: path and str(path))]


class TrainOptions(Options):
    """Ways to choose settings. Flags override `--set`, then `--config`, then `--preset`."""

    model: ModelName | None = Field(None, title="NAME")
    """drim-div (the default), drim-mean, drim-entropy, mind, comirec-dr, comirec-sa, youtube-dnn or popular."""  # noqa: E501
    preset: Literal["default", "paper-books", "paper-ours"] = Field("default", title="NAME")
    """Start from our recipe, or from the paper's: paper-books or paper-ours."""
    config: _Path = Field(None, title="FILE")
    """A YAML or JSON file of settings."""
    set: list[str] = Field([], title="KEY=VALUE")
    """Change one setting. May be repeated."""
    interests: int | None = Field(None, title="K")
    """The most interests that a user has."""
    epochs: int | None = Field(None, title="N")
    """Run exactly N passes, instead of stopping on validation."""
    seed: int | None = Field(None, title="N")
    """The seed of all randomness."""
    warm_start: _Path = Field(None, title="RUN")
    """Start from this run's model, matching users and items by their ids."""

    def settings(self, base: dict[str, Any] | None = None, **overrides: Any) -> Settings:
        flags = {
            "model": self.model,
            "num_interests": self.interests,
            "epochs": self.epochs,
            "seed": self.seed,
        }
        chosen = (base or {}) | PRESETS[self.preset] | self._from_file() | self._from_pairs()
        chosen |= overrides | {name: value for name, value in flags.items() if value is not None}
        return Settings.parse(**chosen)

    def _from_file(self) -> dict[str, Any]:
        from drim_dist.storage import Location

        if self.config is None:
            return {}
        try:
            content = yaml.safe_load(Location(self.config).read_bytes())
        except (OSError, yaml.YAMLError) as error:
            raise InputError(f"--config {self.config} cannot be read: {error}") from None
        if not isinstance(content, dict | None):
            raise InputError(f"--config {self.config} must hold lines of `setting: value`.")
        return {str(name): value for name, value in (content or {}).items()}

    def _from_pairs(self) -> dict[str, Any]:
        pairs = [pair.partition("=") for pair in self.set]
        for name, equals, _ in pairs:
            if not equals:
                raise InputError(f"--set {name} needs a value, as in --set dimension=64.")
        return {name.strip(): None if text == "null" else text for name, _, text in pairs}
