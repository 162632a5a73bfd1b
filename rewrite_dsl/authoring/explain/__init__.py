"""Where a rule fires, and why it does not elsewhere."""
