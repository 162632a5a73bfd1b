"""Tools for rule authors: near misses, drafts, lint and the HTML report."""
