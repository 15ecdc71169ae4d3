"""Many open streams, while engines, a replica and the database fail."""
