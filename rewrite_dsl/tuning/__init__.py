"""`--tune`: answering `when cheaper` by timing, on the target's runtime."""
