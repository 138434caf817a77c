"""Looking inside a model: probes, patching and steering. docs/interpret.md defines each figure."""
