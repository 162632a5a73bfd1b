"""The cheapest way to part a network into the side of its source and the side of its sink."""

from __future__ import annotations

import math
from collections import defaultdict, deque
from collections.abc import Hashable, Iterable

SOURCE, SINK = "source", "sink"


class Network:
    def __init__(self) -> None:
        self._room: dict[Hashable, dict[Hashable, float]] = defaultdict(lambda: defaultdict(int))

    def charge(self, inside: Hashable, outside: Hashable, cost: float) -> None:
        """It costs this much to have the first on the source's side and the second not."""
        self._room[inside][outside] += cost

    def tie(self, members: Iterable[Hashable], cost: float) -> None:
        """It costs this much, once, to have these on different sides."""
        entry, exit_ = object(), object()
        self.charge(entry, exit_, cost)
        for member in members:
            self.charge(member, entry, math.inf)
            self.charge(exit_, member, math.inf)

    def source_side(self) -> set[Hashable]:
        """The smallest of the cheapest. No path from the source to the sink may be unbounded.

        Each search begins beside the source and ends at the nearest room, and what a failed one
        has seen is never searched again. So a long network of local choices takes linear time.
        """
        stuck: set[Hashable] = {SOURCE}
        for start in list(self._room[SOURCE]):
            while self._room[SOURCE][start] and start not in stuck:
                came_from = self._search(start, stuck)
                if SINK in came_from:
                    self._fill(came_from)
                else:
                    stuck.update(came_from)
        return stuck

    def _search(self, start: Hashable, stuck: set[Hashable]) -> dict[Hashable, Hashable]:
        came_from: dict[Hashable, Hashable] = {start: SOURCE}
        waiting = deque([start])
        while waiting and SINK not in came_from:
            here = waiting.popleft()
            for there, room in self._room[here].items():
                if room and there not in came_from and there not in stuck:
                    came_from[there] = here
                    waiting.append(there)
        return came_from

    def _fill(self, came_from: dict[Hashable, Hashable]) -> None:
        path: list[tuple[Hashable, Hashable]] = [(came_from[SINK], SINK)]
        while (here := path[-1][0]) != SOURCE:
            path.append((came_from[here], here))
        flow = min(self._room[here][there] for here, there in path)
        for here, there in path:
            self._room[here][there] -= flow
            self._room[there][here] += flow
