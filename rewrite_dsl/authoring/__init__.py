"""Tools for the author of a rule: explain, draft, lint and the HTML report."""
