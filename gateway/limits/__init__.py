"""Whether a request may run now: its key's quota, and the gateway's own capacity."""
