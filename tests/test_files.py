import errno
import os
import threading

import pytest

from rewrite_dsl.files import WriteError, replacing, write_atomically


def test_replaces_the_content_and_keeps_the_mode(tmp_path):
    path = tmp_path / "a b é.rules"
    write_atomically(path, b"old")
    path.chmod(0o640)
    write_atomically(str(path), b"new")
    assert path.read_bytes() == b"new"
    assert path.stat().st_mode & 0o777 == 0o640
    assert list(tmp_path.iterdir()) == [path]


def test_takes_the_longest_name(tmp_path):
    path = tmp_path / ("n" * 255)
    write_atomically(path, b"data")
    assert path.read_bytes() == b"data"


@pytest.mark.parametrize("follow", [True, False])
def test_a_link_is_followed_or_replaced(tmp_path, follow):
    target, link = tmp_path / "target", tmp_path / "link"
    target.write_bytes(b"old")
    link.symlink_to(target)
    with replacing(link, follow_link=follow) as file:
        file.write(b"new")
    assert link.read_bytes() == b"new"
    assert link.is_symlink() == follow
    assert target.read_bytes() == (b"new" if follow else b"old")


@pytest.mark.parametrize(
    ("fault", "raised"),
    [(OSError(errno.ENOSPC, "full"), WriteError), (KeyboardInterrupt(), KeyboardInterrupt)],
)
def test_a_fault_leaves_the_old_file_and_nothing_else(tmp_path, fault, raised):
    path = tmp_path / "report.json"
    path.write_bytes(b"old")
    with pytest.raises(raised), replacing(path) as file:
        file.write(b"half")
        raise fault
    assert path.read_bytes() == b"old"
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("absent/out", "does not exist"),
        ("file/out", "is not a folder"),
        (".", "is a folder"),
        ("new/", "is a folder"),
        ("n" * 300, "too long"),
    ],
)
def test_a_bad_path_is_named_with_its_cause(tmp_path, name, cause):
    (tmp_path / "file").touch()
    path = f"{tmp_path}/{name}"
    with pytest.raises(WriteError, match=cause) as caught:
        write_atomically(path, b"data")
    assert str(caught.value).startswith(path)


def test_a_pipe_is_written_to_and_not_replaced(tmp_path):
    pipe, received = tmp_path / "pipe", []
    os.mkfifo(pipe)
    reader = threading.Thread(target=lambda: received.append(pipe.read_bytes()), daemon=True)
    reader.start()
    write_atomically(pipe, b"data")
    reader.join(10)
    assert received == [b"data"]
    assert pipe.is_fifo()


@pytest.mark.skipif(os.name == "nt", reason="Windows has no such modes")
def test_a_private_file_does_not_inherit_a_wider_mode(tmp_path):
    path = tmp_path / "entry"
    path.write_bytes(b"old")
    path.chmod(0o666)
    with replacing(path, private=True) as file:
        file.write(b"new")
    assert (path.read_bytes(), path.stat().st_mode & 0o777) == (b"new", 0o600)
