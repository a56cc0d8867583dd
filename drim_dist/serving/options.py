"""The settings of `publish` and `serve`, and the gate's refusal. Nothing heavy is imported."""

from pydantic import Field

from drim_dist.errors import DrimError
from drim_dist.options import Options
from drim_dist.retrieval.options import ListLength, RecommendOptions, SearchOptions

MAX_SERVED_TOP_N = 1_000
TOKEN_VARIABLE = "DRIM_DIST_TOKEN"


class GateRefused(DrimError):
    """The model was not published, and the live one stays. `result` holds the verdicts."""

    exit_code = 3


class PublishOptions(Options):
    top_n: ListLength = Field(50, title="N")
    """The gate compares NDCG at this list length."""
    max_drop: float = Field(0.1, ge=0, le=1, title="SHARE")
    """Refuse a model that is clearly worse than the live one, and by more than this share."""
    min_size: float = Field(0.7, ge=0, le=1, title="SHARE")
    """Refuse a model whose data has under this share of the live model's events or items."""
    max_users: int = Field(20_000, ge=1, title="N")
    """Score a fixed random sample of at most this many users."""
    keep_seen: bool = False
    """Score lists that may hold seen items. This is automatic where most events are repeats."""
    force: bool = False
    """Publish whatever the gate finds. Damaged files are still refused."""
    keep: int = Field(3, ge=2, title="N")
    """How many versions to keep, counting the live one."""


class ServeOptions(RecommendOptions, SearchOptions):
    top_n: int = Field(10, ge=1, le=MAX_SERVED_TOP_N, title="N")
    """The length of a list, where a request gives none."""
    host: str = Field("127.0.0.1", title="ADDRESS")
    """The address to listen on. Any but loopback needs a token."""
    port: int = Field(8000, ge=0, le=65_535, title="N")
    """The port to listen on. 0 takes a free one."""
    token_file: str | None = Field(None, title="FILE")
    """A file with the token that clients must send. It overrides DRIM_DIST_TOKEN."""
    poll_seconds: float = Field(1.0, gt=0, le=86_400, title="SECONDS")
    """How often to look for a new model and for changes to --allow and --block."""
