"""The edits that no rule can say."""
