import pytest
from click.testing import CliRunner

from rewrite_dsl.cli import command

RULES = """
rule Wrong(x: float32) { match Abs(x) rewrite x }
rule Right(x: float32) { match Neg(Neg(x)) rewrite x }
rule Idle(x: float32) { match Not(x) rewrite x }
"""


@pytest.fixture
def run(tmp_path):
    def invoke(*arguments, text=RULES):
        path = tmp_path / "my.rules"
        path.write_text(text)
        return CliRunner().invoke(
            command, ["verify", str(path), "--examples", "5", "--jobs", "1", *arguments]
        )

    return invoke


def test_passes_come_first_and_the_count_last(run):
    result = run("--seed", "3")
    verdicts = [line.split()[:2] for line in result.output.splitlines() if line[0].isalpha()]
    assert verdicts == [["passed", "Right"], ["untested", "Idle"], ["refuted", "Wrong"]]
    assert "(seed 3)" in result.output and "y = Abs (x)" in result.output
    assert result.output.endswith("1 passed, 1 refuted, 1 untested\n")


@pytest.mark.parametrize(("name", "status"), [("Right", 0), ("Wrong", 1), ("Idle", 1)])
def test_exit_status_of_one_rule(run, name, status):
    result = run("--rule", name)
    assert result.exit_code == status
    assert result.output.count("my.rules:") == 1


@pytest.mark.parametrize(
    ("arguments", "text", "message"),
    [
        (["--rule", "Rigth"], RULES, "did you mean `Right`"),
        (["--examples", "0"], RULES, "--examples"),
        ([], "pattern twice(x) = x + x", "no rule to verify"),
        ([], "rule R(x) { match Rleu(x) rewrite x }", "my.rules:1"),
    ],
)
def test_bad_input_exits_2(run, arguments, text, message):
    result = run(*arguments, text=text)
    assert result.exit_code == 2
    assert message in result.output
