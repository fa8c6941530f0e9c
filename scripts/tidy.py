"""Runs clang-tidy on every source of a finished build, except those that have passed as they are.

Usage: tidy.py CLANG_TIDY BUILD_FOLDER CACHE_FOLDER
"""

import functools
import hashlib
import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]


@functools.cache
def fingerprint(path: Path) -> str:
    """Of a file's place in the project and its content; of a library's header, its path."""
    if not path.is_relative_to(ROOT):
        return str(path)
    return f"{path.relative_to(ROOT)} {hashlib.sha256(path.read_bytes()).hexdigest()}"


def dependencies(build: Path) -> dict[Path, list[Path]]:
    """Each compiled source, with all the files that it read, from Ninja's records."""
    listing = subprocess.check_output(["ninja", "-C", build, "-t", "deps"], text=True)
    found = {}
    for record in listing.split("\n\n"):
        paths = [Path(os.path.normpath(build / line.strip())) for line in record.splitlines()[1:]]
        if paths:
            found[paths[0]] = paths
    return found


def units(build: Path) -> list[dict[Path, str]]:
    """Our sources with their commands, in the groups that are checked as one, the largest first.

    Reading headers is most of the time, so all the unity files of a target make one group.
    """
    groups: dict[Path, dict[Path, str]] = {}
    for entry in json.loads((build / "compile_commands.json").read_text()):
        source = Path(entry["file"])
        is_unity = source.parent.name == "Unity"
        # A unity file includes sources of ours. All else in the build folder is generated.
        if is_unity or not source.is_relative_to(build):
            groups.setdefault(source.parent if is_unity else source, {})[source] = entry["command"]
    return sorted(groups.values(), key=len, reverse=True)


def main() -> None:
    tidy, build, cache = (Path(argument) for argument in sys.argv[1:])
    cache.mkdir(parents=True, exist_ok=True)
    reads = dependencies(build)
    settings = [ROOT / ".clang-tidy", ROOT / "tests" / ".clang-tidy"]

    def passes(unit: dict[Path, str]) -> bool:
        source, *others = unit
        tests = source.is_relative_to(build / "tests") or source.is_relative_to(ROOT / "tests")
        key = [str(tidy), unit[source].replace(str(ROOT), "")]
        key += map(fingerprint, [*settings, *(path for each in unit for path in reads[each])])
        stamp = cache / hashlib.sha256("\n".join(key).encode()).hexdigest()
        if stamp.exists():
            return True
        command = [str(tidy), "--quiet", f"--config-file={settings[tests]}", f"-p={build}"]
        if others:
            together = source.with_name("others.h")
            together.write_text("".join(other.read_text() for other in others))
            command.append(f"--extra-arg=--include={together}")
        result = subprocess.run([*command, source], capture_output=True, text=True, check=False)
        if result.returncode == 0:
            stamp.touch()
        else:
            print(result.stdout or result.stderr, flush=True)
        return result.returncode == 0

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        results = list(pool.map(passes, units(build)))
    sys.exit(0 if all(results) else 1)


if __name__ == "__main__":
    main()
