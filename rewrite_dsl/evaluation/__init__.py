"""Computing a rule's expressions, and building the nodes of its replacement."""
