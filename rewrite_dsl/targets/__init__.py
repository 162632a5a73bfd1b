"""What a target supports."""
