"""The opening of the report: the question of each experiment, answered in sentences from the results."""
