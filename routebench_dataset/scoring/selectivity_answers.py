"""The old name of `selectivity_inputs`, until its importers have moved."""

from routebench_dataset.scoring.selectivity_inputs import *  # noqa: F403
