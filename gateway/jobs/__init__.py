"""Work that may outlive its request."""
