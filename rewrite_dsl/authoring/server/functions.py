"""A line about each built-in function, for an editor to show."""

_TABLE = """
abs(x): The magnitude of a number, or of each element.
all(items): Whether every item is true.
any(items): Whether some item is true.
attribute(y, key): An attribute of the node that computes `y`, with its default, or `absent`.
below_inf(x, scores): As `finite`, but `-inf` is allowed, as in a mask.
broadcast(a, b, ...): The shape that these shapes broadcast to.
ceil(x): Rounded up.
dtype(x): The element type of a tensor.
elements(x): The elements of a constant or of a computed shape, as a flat list.
empty_by_data(x, axes): Whether an axis is empty, or the numbers in the inputs can make it so.
enumerate(items): Each item in a pair with its place.
exp(x): The exponential.
finite(x, scores): Whether finite inputs provably put no NaN or infinity in `x`.
float(x): As a floating number.
floor(x): Rounded down.
has_kernel(): In a target, whether onnxruntime runs the node.
highest(t): The largest finite number of a type, or of a tensor's type.
input_size(n): Whether a symbolic size is no more than one of the inputs' own.
int(x): As a whole number, rounded towards zero.
is_new(): In a target, whether a rule brings the node in, at sizes that none like it had.
known(e): Whether `e` can be computed without running the model.
len(items): The length of a list, a string or a tensor's first axis.
log(x): The natural logarithm.
lossless(a, b): Whether type `b` holds every value of type `a`.
lowest(t): The least finite number of a type, or of a tensor's type.
matches(text, glob): Whether the text fits a pattern with `*` and `?`.
max(items): The largest of a list, a constant or several arguments.
metadata(y, key): An entry of the metadata of the node that computes `y`.
min(items): The smallest of a list, a constant or several arguments.
name(y): The name of the node that computes `y`, or of a family's member.
nonempty(x, axes): Whether these axes provably have an element.
opset(): The model's opset.
position(items, item): Where an item stands, or each of a list of them.
present(p): Whether a parameter was matched.
prod(items): The product.
producer(x): The operator that computes `x`, or "".
range(start, stop, step): A list of whole numbers, as in Python.
rank(x): The number of a tensor's axes.
readers(x): The operators that read `x`, with "" for a graph output.
runtime(): The built-in target that the target is or extends.
runtime_before(version): Whether `--runtime-version` is given, and older than this.
shape(x): The sizes of a tensor's axes.
size(x): The number of a tensor's elements.
sorted(items): In rising order.
sqrt(x): The square root.
static(v): Whether a size, a list of sizes or a tensor's shape is all numbers.
sum(items): The sum.
target(x, sizes): A constant Reshape target that takes `x` to these sizes.
without(items, dropped): The items that remain.
zip(a, b, ...): Lists of one length, side by side.
"""

ABOUT = {line.partition("(")[0]: tuple(line.split(": ", 1)) for line in _TABLE.strip().splitlines()}
