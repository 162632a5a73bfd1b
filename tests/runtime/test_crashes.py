"""Workers that die, and models that are known to kill them."""

import numpy as np
import pytest

from rewrite_dsl.runtime import sessions, worker
from rewrite_dsl.runtime.supervisor import GaveUp, Supervisor
from tests.support import model_of


class Doomed:
    """Stands in for a worker, which is slow to start."""

    closed = False

    def call(self, how):
        raise worker.Died(how, "", b"") if how else KeyboardInterrupt

    def close(self):
        self.closed = True


@pytest.mark.parametrize(
    ("how", "retries_hangs", "deaths"),
    [("crashes", False, 4), ("hangs", True, 4), ("hangs", False, 1)],
)
def test_a_few_workers_are_replaced(monkeypatch, how, retries_hangs, deaths):
    monkeypatch.setattr(worker, "take", Doomed)
    supervisor = Supervisor(5, retries_hangs=retries_hangs)
    for _ in range(deaths):
        busy = supervisor.worker
        with pytest.raises(worker.Died):
            supervisor.call(how)
        assert busy.closed
    with pytest.raises(GaveUp, match=f"onnxruntime {how}"):
        supervisor.call(how)


def test_an_interrupted_worker_is_not_used_again(monkeypatch):
    monkeypatch.setattr(worker, "take", Doomed)
    supervisor = Supervisor(5)
    busy = supervisor.worker
    with pytest.raises(KeyboardInterrupt):
        supervisor.call("")
    assert busy.closed and supervisor.worker is not busy


@pytest.mark.parametrize("call", ["Conv", "ConvTranspose", 'Einsum<equation = "abc,abd->acd">'])
def test_a_known_crash_is_not_run(call):
    signature = "(float[1, 1, 3] x, float[1, 1, K] w) => (float[] y)"
    run = sessions.load(model_of(f"{signature} {{ y = {call}(x, w) }}"))
    x = np.ones((1, 1, 3), "f")
    assert run({"x": x, "w": x[..., :1]})[0].size == 3
    with pytest.raises(sessions.Crash, match="empty"):
        run({"x": x, "w": x[..., :0]})
