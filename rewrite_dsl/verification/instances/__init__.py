"""From a pattern, which stands for many graphs, to one of them.

The generator and the prover both read a rule's match through an `Instance`. They differ only in
their `InstanceChooser`: Hypothesis draws each decision, and the prover goes through them all.
"""
