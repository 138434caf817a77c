"""What a result records of its model."""

from typing import Any

ModelDescription = dict[str, Any]
"""Its `name`, its `backend`, and whatever else that back end adds. A user's back end may add anything.

Three keys mark a number that was measured another way. Each is absent where it does not apply:

- `allowed`: a list of the names in `risks.RISKS` that the user allowed and the result needed.
- `sampled`: true if the replies were not greedy.
- `snapshot`: the version of the model that an API reported.
"""
