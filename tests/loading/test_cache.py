"""The cache is used when it is sound, and is harmless when it is not."""

import dataclasses
import os
import pickle
from concurrent.futures import ThreadPoolExecutor

import onnx.parser
import pytest

import rewrite_dsl
from rewrite_dsl import cache
from rewrite_dsl.diagnostics import Source
from rewrite_dsl.language import loader, parser
from rewrite_dsl.language.formatter import format_source
from rewrite_dsl.loading import built_in, dormant

pytestmark = pytest.mark.skipif(not hasattr(os, "geteuid"), reason="needs POSIX permissions")


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv(cache.VARIABLE, str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def entry(folder):
    cache.write("name", b"inputs", b"data")
    assert cache.read("name", b"inputs") == b"data"
    (path,) = folder.iterdir()
    return path


def test_a_stale_entry_is_a_miss_and_is_replaced(entry):
    assert cache.read("name", b"newer") is None
    cache.write("name", b"newer", b"other")
    assert (cache.read("name", b"newer"), list(entry.parent.iterdir())) == (b"other", [entry])


HARM = {
    "emptied": lambda path: path.write_bytes(b""),
    "cut": lambda path: path.write_bytes(path.read_bytes()[:-1]),
    "changed": lambda path: path.write_bytes(path.read_bytes().replace(b"data", b"date")),
    "others may write it": lambda path: path.chmod(0o666),
    "others may write its folder": lambda path: path.parent.chmod(0o777),
    "a folder": lambda path: (path.unlink(), path.mkdir()),
    "a pipe": lambda path: (path.unlink(), os.mkfifo(path)),
    "a link": lambda path: path.symlink_to(path.rename(path.with_name("elsewhere"))),
}


@pytest.mark.parametrize("harm", HARM.values(), ids=HARM)
def test_an_unsound_entry_is_a_miss(entry, harm):
    harm(entry)
    assert cache.read("name", b"inputs") is None
    cache.write("name", b"inputs", b"data")
    assert not list(entry.parent.glob("*.tmp"))


def test_another_users_entry_is_not_read(entry, monkeypatch):
    monkeypatch.setattr(os, "geteuid", lambda: entry.stat().st_uid + 1)
    assert cache.read("name", b"inputs") is None


def test_it_is_in_the_users_cache_folder_or_nowhere(tmp_path, monkeypatch):
    (tmp_path / "a file").touch()
    monkeypatch.delenv(cache.VARIABLE, raising=False)
    for home, expected in (("a file", None), ("home", b"data")):
        monkeypatch.setattr("platformdirs.user_cache_path", lambda *_, h=home, **__: tmp_path / h)
        cache.write("name", b"inputs", b"data")
        assert cache.read("name", b"inputs") == expected


def test_an_empty_setting_turns_it_off(monkeypatch):
    monkeypatch.setenv(cache.VARIABLE, "")
    cache.write("name", b"inputs", b"data")
    assert cache.read("name", b"inputs") is None


def test_a_reader_among_writers_sees_whole_entries(entry):
    def work(number):
        cache.write("name", b"inputs", bytes([number]) * 100_000)
        return len(set(cache.read("name", b"inputs")))

    with ThreadPoolExecutor(8) as pool:
        assert set(pool.map(work, range(64))) == {1}


def test_the_fingerprint_follows_the_content(tmp_path):
    prints = set()
    for text in ("a", "b", "a"):
        (tmp_path / "file").write_text(text)
        prints.add(cache.fingerprint([tmp_path / "file"]))
    assert len(prints) == 2


def test_a_later_run_checks_no_built_in_rule(folder, monkeypatch):
    monkeypatch.setattr(built_in, "_loaded", {})
    first = rewrite_dsl.load_rules("norm")
    monkeypatch.setattr(built_in, "_loaded", {})
    monkeypatch.setattr(loader, "Loader", pytest.fail)
    assert list(map(repr, rewrite_dsl.load_rules("norm"))) == list(map(repr, first))


def test_a_cached_rule_is_unpacked_only_if_it_is_tried():
    text = """
        op custom.Double(x) = x + x
        rule Tried(x) { match Neg(Neg(x)) | Abs(Abs(Neg(x))) rewrite custom.Double(x) }
        rule Untried(x) { match Neg(Relu(x)) rewrite x }
    """
    checked = rewrite_dsl.parse_rules(text)
    tried, untried = pickle.loads(pickle.dumps(list(map(dormant.packed, checked))))
    model = onnx.parser.parse_model(
        '<ir_version: 8, opset_import: ["": 18]>'
        "g (float[2] x) => (float[2] y) { a = Neg (x)  y = Neg (a) }"
    )
    (match,) = rewrite_dsl.find(model, rewrite_dsl.RuleSet((tried, untried)))
    assert (match.rule, "roots" in vars(tried), "roots" in vars(untried)) == ("Tried", True, False)
    assert tried.parameters[0] is tried.roots[0].options[0].operands[0][1].operands[0][1].variable
    assert tried.replacements[0].values[0].definition is untried.declarations.operators[0]
    assert list(dormant.entrances(dataclasses.replace(untried, roots=tried.roots))) != ["Neg"]


def test_a_later_run_builds_no_parser_and_gives_the_same_messages(folder, monkeypatch):
    messages = set()
    for _ in range(2):
        parser.lark_parser.cache_clear()
        with pytest.raises(rewrite_dsl.RuleError) as caught:
            rewrite_dsl.parse_rules("rule R(x) { mach x }")
        messages.add(str(caught.value))
        assert format_source(Source("a", "pattern p(x)=x")) == "pattern p(x) = x\n"
        monkeypatch.setattr("lark.Lark.__init__", pytest.fail)
    assert len(messages) == 1
