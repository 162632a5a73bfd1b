"""A worker is kept for other work once it has verified a rule."""

from types import SimpleNamespace

from rewrite_dsl.runtime import sessions
from rewrite_dsl.verification import worker
from rewrite_dsl.verification.pool import MARK_SIZE


def test_a_model_that_runs_after_a_job_leaves_no_mark(tmp_path, monkeypatch):
    monkeypatch.setattr(worker, "prepare_process", lambda: None)
    monkeypatch.setattr(sessions, "watch", sessions.watch)
    mark = tmp_path / "mark"
    mark.write_bytes(bytes(MARK_SIZE))
    with worker.guarded(SimpleNamespace(fatal=()), str(mark)):
        sessions.watch.entering(b"during")
    left = mark.read_bytes()
    sessions.watch.entering(b"after")
    assert mark.read_bytes() == left != bytes(MARK_SIZE)
