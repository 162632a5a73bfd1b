"""Window functions and spectra."""

from __future__ import annotations

from rewrite_dsl.verification.generate.node_draft import NodeDraft
from rewrite_dsl.verification.generate.operators.registry import proposes


@proposes("BlackmanWindow HammingWindow HannWindow")
def window(n: NodeDraft) -> None:
    n.number("size", (4, 2, 7, 16))


@proposes("MelWeightMatrix")
def mel_weights(n: NodeDraft) -> None:
    n.number("num_mel_bins", (2, 4, 8))
    n.number("dft_length", (16, 32))
    n.number("sample_rate", (8192, 16000))
    n.number("lower_edge_hertz", (0.0, 125.0))
    n.number("upper_edge_hertz", (2000.0, 3800.0))


@proposes("DFT")
def fourier_transform(n: NodeDraft) -> None:
    is_real = n.number("onesided", (0, 1)) > n.number("inverse", (0, 1))
    shape = n.tensor("input", (n.size(1), n.size(2), n.size(2), 1 if is_real else 2), least=3)
    n.axis(len(shape), prefer=n.between(1, len(shape) - 2))
    n.number("dft_length", (4, 2, 5))


@proposes("STFT")
def short_time_fourier_transform(n: NodeDraft) -> None:
    n.tensor("signal", (n.size(1), n.between(8, 12), 1), least=3)
    n.number("frame_step", (2, 1, 4))
    length = n.number("frame_length", (4, 3, 8))
    n.tensor("window", (length or n.pick((4, 3, 8)),))
