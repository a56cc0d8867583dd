"""Files and folders on a local disk or an object store, through `pyarrow.fs`."""

from drim_dist.storage.location import Location, Where

__all__ = ["Location", "Where"]
