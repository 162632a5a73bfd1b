"""Released names, whose code is in `rewrite_dsl.verification`."""

from rewrite_dsl.verification.pool import verify
from rewrite_dsl.verification.verdict import Counterexample, Verdict

__all__ = ["Counterexample", "Verdict", "verify"]
