"""Whether a formula follows from others: by normal forms, by cases, and at last by z3."""
