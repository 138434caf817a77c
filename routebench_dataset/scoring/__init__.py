"""The three metrics, as pure functions that need no torch.

`routing`, `selectivity` and `attribution` hold the public functions. Each has an `_inputs` module that checks
what users pass, and lines it up with the dataset's rows.
"""
