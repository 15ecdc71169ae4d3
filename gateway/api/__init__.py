"""The HTTP face: one subpackage for each API dialect, and what they share."""
