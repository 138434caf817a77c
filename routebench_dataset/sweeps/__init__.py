"""Many runs from one recipe: its plan, its folder, its workers and its archive on the Hub."""
