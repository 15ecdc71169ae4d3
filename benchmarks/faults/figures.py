"""What a run counted, and whether that is a breach."""

import statistics
from collections import Counter
from dataclasses import dataclass, field

FAULTS = ("kill", "freeze", "wedge", "drain", "database restart")
# From the end of the first round, by when every fault has had its peak.
MOST_GROWTH = 0.05


@dataclass
class Figures:
    right: Counter = field(default_factory=Counter)
    wrong: Counter = field(default_factory=Counter)
    errors: Counter = field(default_factory=Counter)
    refused: Counter = field(default_factory=Counter)
    # Only those that met open requests.
    faults: Counter = field(default_factory=Counter)
    failovers: int = 0
    read_back: int = 0
    lost: int = 0
    open_requests: list[int] = field(default_factory=list)
    # Of the steady replica: after each minute, and after each round.
    megabytes_by_minute: list[float] = field(default_factory=list)
    megabytes_by_round: list[float] = field(default_factory=list)

    @property
    def growth(self):
        first, *_, last = self.megabytes_by_round
        return last / first - 1

    def breaches(self):
        checks = {
            "wrong replies": self.wrong,
            "errors": self.errors,
            "lost responses": self.lost,
            "memory grew": self.growth > MOST_GROWTH,
            "a fault met no request": not (self.failovers and all(self.faults[name] for name in FAULTS)),
        }
        return [name for name, is_breached in checks.items() if is_breached]

    def table(self):
        minutes = ", ".join(f"{size:.0f}" for size in self.megabytes_by_minute)
        rows = {
            "Open requests": f"median {statistics.median(self.open_requests):.0f}, least {min(self.open_requests)}",
            "Faults": _counted(self.faults),
            "Right": _counted(self.right),
            "Wrong": _counted(self.wrong),
            "Errors": _counted(self.errors),
            "Refused up front (503)": _counted(self.refused),
            "Failovers": self.failovers,
            "Lost": f"{self.lost} of {self.read_back} acknowledged",
            "MB after each minute": minutes or "the run was shorter",
            "Growth after round 1": f"{self.growth:+.1%}",
            "Breaches": ", ".join(self.breaches()) or "none",
        }
        return "\n".join(f"{name:24}{value}" for name, value in rows.items())


def _counted(counter):
    parts = "; ".join(f"{name} {count}" for name, count in counter.most_common())
    return f"{counter.total()} ({parts})" if parts else "0"
