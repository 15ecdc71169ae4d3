"""One turn of the assistant: its plan, its state, the checks of its output, and the runner that drives it."""
