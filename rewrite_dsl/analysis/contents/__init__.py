"""What a value may hold: its range, NaN and infinity, and whether it may be empty."""
