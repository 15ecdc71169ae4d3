"""Token ids in, token ids out, on whichever engine of a pool answers."""
