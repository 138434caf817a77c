"""Every config comes at two scales: the paper's, and a tiny twin whose name ends in `_tiny`."""

SUFFIX = "_tiny"


def is_tiny(config: str) -> bool:
    return config.endswith(SUFFIX)


def at_paper_scale(config: str) -> str:
    return config.removesuffix(SUFFIX)


def at_tiny_scale(config: str) -> str:
    return at_paper_scale(config) + SUFFIX


def at_scale_of(other: str, config: str) -> str:
    """`config`, tiny if `other` is."""
    return at_tiny_scale(config) if is_tiny(other) else at_paper_scale(config)
