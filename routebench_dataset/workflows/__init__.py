"""The parts put together: one public function a command."""
