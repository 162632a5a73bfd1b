"""From files and names of sets to checked rules."""
