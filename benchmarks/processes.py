"""Measuring a whole process. This module stays light, as a child starts with its parent's peak."""

import os
import subprocess
import sys
from typing import NamedTuple

MEGABYTE = 2**20


class Cost(NamedTuple):
    seconds: float  # of CPU, in all threads, which other load on the machine disturbs least
    megabytes: float
    output: str


def environment_in(folder):
    """A cache of its own, and bytecode for a checkout as pip gives it to an installed package."""
    environment = os.environ | {"REWRITE_DSL_CACHE": os.path.join(folder, "cache")}
    environment.pop("PYTHONDONTWRITEBYTECODE", None)
    return environment


def run_python(arguments, environment=None):
    command = [sys.executable, *map(str, arguments)]
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True) as child:
        output = child.stdout.read()
        _, status, usage = os.wait4(child.pid, 0)
        child.returncode = os.waitstatus_to_exitcode(status)
    if child.returncode:
        raise subprocess.CalledProcessError(child.returncode, command)
    unit = 1 if sys.platform == "darwin" else 1024
    return Cost(usage.ru_utime + usage.ru_stime, usage.ru_maxrss * unit / MEGABYTE, output)


def cheapest(runs, arguments, environment=None):
    return min(run_python(arguments, environment) for _ in range(runs))
