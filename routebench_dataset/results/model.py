"""What a result records of its model."""

from typing import Any

ModelDescription = dict[str, Any]
"""Its `name`, its `backend`, and whatever else that back end adds. A user's own may add anything."""
