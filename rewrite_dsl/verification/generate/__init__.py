"""From the text of a rule to graphs that it matches.

`plan` picks one spelling of the pattern, `sketch` gives it types, shapes and operands, `solver`
repairs the sketch until every declaration and condition holds, and `assemble` writes the model.
"""
