"""Options that several commands take."""

import click

from rewrite_dsl.operators import targets

rules = click.option(
    "--rules",
    "sources",
    multiple=True,
    metavar="R",
    help="A rule file, a folder of them or a built-in set. Repeatable. Default: default.",
)
disable = click.option(
    "--disable",
    multiple=True,
    metavar="NAME",
    help="Leave out a rule, a file of rules or a pass. Repeatable.",
)
target = click.option(
    "--target",
    type=click.Choice(list(targets.BUILT_IN)),
    default=targets.DEFAULT,
    show_default=True,
    help="With ort, com.microsoft operators are written too.",
)
opset = click.option(
    "--opset", type=int, metavar="N", help="First convert the model to this opset."
)
trust_shapes = click.option(
    "--trust-shapes",
    is_flag=True,
    help="Believe the shapes that the file stores. A stale one can then give a wrong model.",
)
distinct_dims = click.option(
    "--distinct-dims",
    is_flag=True,
    help="Allow dimensions of the inputs that share a name to differ in size.",
)
assume_finite = click.option(
    "--assume-finite",
    is_flag=True,
    help="Rewrite even what the model tests for NaN or infinity, which may change the answer.",
)
freeze_defaults = click.option(
    "--freeze-defaults",
    is_flag=True,
    help="Make constants of inputs that have a default, as the weights of old exports do.",
)
