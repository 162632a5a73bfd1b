"""From the text of a rule to graphs that it matches.

`spelling` draws an instance of the pattern, `sketch` adds types, shapes and operands, and `solver`
repairs the sketch until every declaration and condition holds. `variations` may then push it to a
boundary, `assemble` writes the model and `feeds` its inputs. `strategy` has Hypothesis make every
decision on the way.
"""
