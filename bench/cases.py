"""What a measurement gives: named cases, each with its figures."""

from dataclasses import dataclass, field

# A figure's name ends in its unit, except that "rate" is work a second.
Figures = dict[str, float]
Cases = dict[str, Figures]


@dataclass
class Measured:
    """The cases that were measured and checked, and what went wrong with any others."""

    cases: Cases = field(default_factory=dict)
    failures: list[str] = field(default_factory=list)

    def extend(self, other: "Measured", suffix: str) -> None:
        self.cases |= {name + suffix: figures for name, figures in other.cases.items()}
        self.failures += [failure + suffix for failure in other.failures]


@dataclass(frozen=True)
class Scale:
    """A trial runs everything briefly and small, to show that it works."""

    trial: bool = False

    @property
    def shrink(self) -> int:
        """It divides the sides of large matrices."""
        return 8 if self.trial else 1

    def seconds(self, usual: float) -> float:
        return min(usual, 0.2) if self.trial else usual
