"""Use an installed rewrite-dsl beside the oldest version of each dependency.

Usage: python check_oldest.py MINILM.onnx
"""

import subprocess
import sys
from importlib import metadata
from pathlib import Path

import rewrite_dsl
from rewrite_dsl.language.rule_files import builtin_sets

ROOT = Path(__file__).resolve().parent.parent
BLOCK = ROOT / "examples/block.onnxtxt"
# The first need opset 23. The others meet a fault of this onnxruntime that nothing can rule out.
UNTESTED = {"MaskedAttention", "RepeatedHeads", "RmsNorm", "MultiHeadScale", "NegOfReverseSequence"}
# Right rules whose kernels are missing, imprecise or wrong in this onnxruntime.
AWKWARD = ["LayerNorm", "LogSoftmax", "MatMulTranspose", "MultiHeadScale", "PadIntoConvInteger"]
AWKWARD += ["QLinearConvZeroBias", "RmsNorm"]


def check_versions():
    for requirement in metadata.requires("rewrite-dsl"):
        if "extra ==" not in requirement:
            name, floor = requirement.split(">=")
            assert metadata.version(name) in (floor, f"{floor}.0"), f"{name} was moved"


def run(*arguments, status=0, says=""):
    command = [Path(sys.executable).with_name("rewrite-dsl"), *arguments]
    done = subprocess.run(command, capture_output=True, text=True)
    printed = done.stdout + done.stderr
    assert done.returncode == status and says in printed and "Traceback" not in printed, printed
    print("As expected:", *arguments)


def check_commands(minilm):
    run("list", *builtin_sets())
    run("verify", ROOT / "examples/soft_cap.rules", "--examples", "20", says="1 passed")
    run("lint", ROOT / "examples/soft_cap.rules")
    Path("new.rules").write_text("rule New(x) { match Log(1 + x) rewrite Log1p(x) }")
    run("verify", "new.rules", status=2, says="has no opset after 24")
    check = ["optimize", "-o", "out.onnx", "--check"]
    run(*check, BLOCK)
    run(*check, BLOCK, "--target", "ort")
    run(*check, BLOCK, "--opset", "23", status=1, says="is too old to load B")
    run(*check, BLOCK, "--opset", "26", status=2, says="choose from 7 to 24")
    run(*check, minilm, "--opset", "20")
    run(*check, minilm, "--target", "ort", status=1, says="has a fault in MultiHeadAttention")


def check_verdicts(rules, status, examples):
    for verdict in rewrite_dsl.verify(rules, examples=examples, shrink=False):
        # A fault that reads stray memory need not show.
        allowed = {status, "untested"} if verdict.rule in UNTESTED else {status}
        assert verdict.status in allowed and "verify failed" not in verdict.reason, str(verdict)
    print(f"As expected: {len(rules)} rules that should be {status}")


def main(minilm):
    check_versions()
    check_commands(minilm)
    check_verdicts(
        rewrite_dsl.load_rules(ROOT / "tests/verification/rules/right.rules"), "passed", 15
    )
    check_verdicts(
        rewrite_dsl.load_rules(ROOT / "tests/verification/rules/wrong.rules"), "refuted", 150
    )
    check_verdicts(rewrite_dsl.load_rules("default").only(*AWKWARD), "passed", 15)


if __name__ == "__main__":
    main(sys.argv[1])
