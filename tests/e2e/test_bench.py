"""The benchmarks run and check their answers. Nothing here looks at a speed."""

import json
import os
import subprocess
import sys

import pytest
from locations import BUILD, ROOT


def bench(tmp_path, *arguments):
    figures = tmp_path / "figures.json"
    command = [sys.executable, "-B", ROOT / "bench" / "bench.py", "--programs", BUILD / "bin"]
    command += ["--trial", "--json", figures, *arguments]
    environment = os.environ | {"TELEMAT_DEVICES": "cpu"}
    result = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=120)
    assert figures.exists(), result.stderr
    return result, json.loads(figures.read_text())


def test_a_row_is_judged_against_its_fastest_baseline(tmp_path):
    earlier = tmp_path / "earlier.json"
    baselines = {"slow": {"rate": 2}, "fast": {"rate": 8}}
    earlier.write_text(json.dumps({"remote_1024": {"baselines": baselines}}))
    result, figures = bench(tmp_path, "--only", "remote_1024,shm_4096", "--reuse", earlier)
    assert result.returncode == 0, result.stdout + result.stderr
    row = figures["remote_1024"]
    assert list(row["cases"]) == ["TCP", "shared ring"]
    assert row["value"] == row["cases"]["TCP"]["rate"] / 8
    assert row["baselines_reused"]
    assert list(figures["shm_4096"]["cases"]) == ["shared arrays"]


def test_a_row_that_fails_gives_no_figure_and_the_next_still_runs(tmp_path, monkeypatch):
    monkeypatch.setenv("TELEMAT_LOCAL_SOCKET", "off")
    result, figures = bench(tmp_path, "shm_4096", "small_latency", "--side", "ours")
    assert result.returncode == 1
    assert "did not take the arrays as shared memory" in result.stderr
    assert figures["shm_4096"]["cases"] == {}
    assert list(figures["small_latency"]["cases"]) == ["TCP", "TCP, without tune_process"]


def test_the_python_rows_check_their_answers(tmp_path):
    result, figures = bench(tmp_path, "python", "--side", "ours")
    assert result.returncode == 0, result.stdout + result.stderr
    cases = {name: list(row["cases"]) for name, row in figures.items()}
    assert cases == {"python_4096": ["borrow", "asarray"], "python_small": ["asarray"]}


def test_the_sharing_rows_give_their_figures(tmp_path):
    result, figures = bench(
        tmp_path, "sharing", "--flags", "--shrink 16 --in-flight 8 --seconds 0.1"
    )
    assert result.returncode == 0, result.stdout + result.stderr

    row = figures["neighbour_p99_ms"]
    beside = row["cases"]["beside a neighbour"]
    assert beside["kept"] == pytest.approx(
        beside["neighbour_tflops"] / beside["alone_tflops"], 1e-5
    )
    assert row.get("value") == (beside["p99_ms"] if beside["kept"] >= 0.85 else None)

    shares = figures["shares"]["cases"]
    assert len(shares) == 3
    assert all(case["work_ratio"] > 0 < case["device_seconds_ratio"] for case in shares.values())

    row = figures["recovery_s"]
    assert len(row["cases"]) == 4
    assert row["value"] == max(row["cases"][f"sum {number}"]["seconds"] for number in (1, 2, 3))


def test_the_benchmark_of_files_checks_what_it_reads():
    command = [sys.executable, "-B", ROOT / "bench" / "files.py", "--programs", BUILD / "bin"]
    environment = os.environ | {"TELEMAT_DEVICES": "cpu"}
    printed = subprocess.check_output([*command, "--trial"], env=environment, timeout=120)
    assert [line.split()[0] for line in printed.splitlines()] == [b"CSV"] * 3 + [b".npy"] * 3
