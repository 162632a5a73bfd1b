"""What is known of each operator, and what a target can run."""
