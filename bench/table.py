"""Judges a row, and prints it."""

from typing import Any

from cases import Cases, Figures, Measured
from rows import Row

HEADER = f"{'row':16}{'ours':>11}{'baseline':>11} {'':8}{'ratio':>7}  worst case"


def _baseline_of(name: str, baselines: Cases) -> str:
    return name if name in baselines else max(baselines, key=lambda it: baselines[it]["rate"])


def _ratio(name: str, ours: Cases, baselines: Cases) -> float:
    return ours[name]["rate"] / baselines[_baseline_of(name, baselines)]["rate"]


def _worst_case(row: Row, ours: Measured, baselines: Cases) -> str | None:
    """There is none unless every judged case was measured."""
    if row.judged is None and ours.failures:
        return None
    judged = tuple(ours.cases) if row.judged is None else row.judged
    if not judged or not baselines or set(judged) - set(ours.cases):
        return None
    return min(judged, key=lambda name: _ratio(name, ours.cases, baselines))


def _number(value: float) -> str:
    return f"{value:.0f}" if value >= 1000 else f"{value:.4g}"


def _describe(row: Row, figures: Figures) -> str:
    return "  ".join(
        f"{_number(value / row.scale)} {row.unit}" if name == "rate" else f"{name} {_number(value)}"
        for name, value in figures.items()
    )


def _judge_by_figure(row: Row, ours: Cases) -> dict[str, Any]:
    """Prints the row's first line, and gives its value if it has one."""
    if not row.judged or set(row.judged) - set(ours):
        print(row.id)
        return {}
    if row.provided:
        name, least = row.provided
        if any(ours[case][name] < least for case in row.judged):
            print(f"{row.id:16} no value, since {name} is below {least}")
            return {}
    value, worst = max((ours[case][row.figure], case) for case in row.judged)
    print(f"{row.id:16}{_number(value):>11}{'':11} {row.unit:8}{'':7}  {worst}")
    return {"ours": value, "value": value, "unit": row.unit}


def judge(row: Row, ours: Measured, baselines: Measured, verbose: bool) -> dict[str, Any]:
    """Prints the row, and gives its entry in the JSON."""
    entry: dict[str, Any] = {}
    if worst := _worst_case(row, ours, baselines.cases):
        against = _baseline_of(worst, baselines.cases)
        rate = ours.cases[worst]["rate"] / row.scale
        baseline = baselines.cases[against]["rate"] / row.scale
        entry = {"ours": rate, "baseline": baseline, "value": rate / baseline, "unit": row.unit}
        case = worst if against == worst else f"{worst}, against {against}"
        print(
            f"{row.id:16}{_number(rate):>11}{_number(baseline):>11} {row.unit:8}"
            f"{rate / baseline:7.3f}  {case}"
        )
    elif row.figure:
        entry = _judge_by_figure(row, ours.cases)
    else:
        print(row.id)
    if verbose or not worst or row.judged is not None:
        for name, figures in ours.cases.items():
            ratio = f"  ratio {_ratio(name, ours.cases, baselines.cases):.3f}" if worst else ""
            print(f"  telemat   {name}: {_describe(row, figures)}{ratio}")
        for name, figures in baselines.cases.items():
            print(f"  baseline  {name}: {_describe(row, figures)}")
    failures = ours.failures + baselines.failures
    for failure in failures:
        print(f"  FAILED    {failure}")
    return entry | {"cases": ours.cases, "baselines": baselines.cases, "failures": failures}
