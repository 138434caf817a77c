"""From a folder on disk to the files that `push` uploads."""
