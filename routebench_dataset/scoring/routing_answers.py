"""The old name of `routing_inputs`, until its importers have moved."""

from routebench_dataset.scoring.routing_inputs import *  # noqa: F403
