"""What a target supports, and what pays on it."""
