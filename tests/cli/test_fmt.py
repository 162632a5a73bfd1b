import subprocess
import sys

import pytest
from click.testing import CliRunner

from rewrite_dsl.cli.fmt import command
from rewrite_dsl.errors import RewriteError

MESSY = "# größe\npattern  p(x)=x"
TIDY = "# größe\npattern p(x) = x\n".encode()


def run(*arguments, **options):
    return CliRunner().invoke(command, list(map(str, arguments)), **options)


def test_check_writes_nothing_and_fmt_mends_a_folder(tmp_path):
    path = tmp_path / "inner" / "a.rules"
    path.parent.mkdir()
    path.write_bytes(MESSY.encode())
    result = run("--check", tmp_path)
    assert result.exit_code == 1 and f"would format {path}" in result.output
    assert path.read_bytes() == MESSY.encode()
    assert run(tmp_path, path).output == f"formatted {path}\n"
    assert path.read_bytes() == TIDY
    before = path.stat().st_ino
    assert run("--check", tmp_path).exit_code == run(tmp_path).exit_code == 0
    assert path.stat().st_ino == before


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32"])
def test_writes_plain_utf8_whatever_it_reads(tmp_path, encoding):
    path = tmp_path / "a.rules"
    path.write_bytes(MESSY.replace("\n", "\r\n").encode(encoding))
    assert run(path).exit_code == 0 and path.read_bytes() == TIDY


def test_a_broken_file_is_left_alone_and_the_others_are_formatted(tmp_path):
    (tmp_path / "a.rules").write_text("rule  R( {")
    (tmp_path / "b.rules").write_bytes(MESSY.encode())
    error = run(tmp_path).exception
    assert isinstance(error, RewriteError) and "a.rules:1:" in str(error)
    assert (tmp_path / "a.rules").read_text() == "rule  R( {"
    assert (tmp_path / "b.rules").read_bytes() == TIDY


def test_standard_input():
    result = run("-", input=MESSY.encode())
    assert (result.exit_code, result.stdout_bytes) == (0, TIDY)
    assert run("--check", "-", input=MESSY.encode()).exit_code == 1
    assert run("--check", "-", input=TIDY).exit_code == 0


def test_does_not_import_onnx(tmp_path):
    path = tmp_path / "a.rules"
    path.write_bytes(MESSY.encode())
    script = """import sys
from rewrite_dsl.cli.fmt import command
command(sys.argv[1:], standalone_mode=False)
sys.exit("onnx" in sys.modules or "numpy" in sys.modules)"""
    subprocess.run([sys.executable, "-c", script, str(path)], check=True, capture_output=True)
    assert path.read_bytes() == TIDY
