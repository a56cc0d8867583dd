"""Everything that runs on Ray. Importing any module here first checks that Ray is installed."""

from drim_dist.installation import require

require("ray")
