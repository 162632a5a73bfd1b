"""What is known of a value: its element type, its shape, and what it may hold."""
