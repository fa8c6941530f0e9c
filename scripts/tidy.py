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


def main() -> None:
    tidy, build, cache = (Path(argument) for argument in sys.argv[1:])
    cache.mkdir(parents=True, exist_ok=True)
    reads = dependencies(build)
    settings = [ROOT / ".clang-tidy", ROOT / "tests" / ".clang-tidy"]

    def passes(entry: dict[str, str]) -> bool:
        source = Path(entry["file"])
        # A unity file includes sources of ours. All else in the build folder is generated.
        if source.is_relative_to(build) and source.parent.name != "Unity":
            return True
        tests = source.is_relative_to(build / "tests") or source.is_relative_to(ROOT / "tests")
        key = [str(tidy), entry["command"].replace(str(ROOT), "")]
        key += map(fingerprint, [*settings, *reads[source]])
        stamp = cache / hashlib.sha256("\n".join(key).encode()).hexdigest()
        if stamp.exists():
            return True
        command = [str(tidy), "--quiet", f"--config-file={settings[tests]}", f"-p={build}"]
        result = subprocess.run([*command, source], capture_output=True, text=True, check=False)
        if result.returncode == 0:
            stamp.touch()
        else:
            print(result.stdout or result.stderr, flush=True)
        return result.returncode == 0

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        results = list(pool.map(passes, json.loads((build / "compile_commands.json").read_text())))
    sys.exit(0 if all(results) else 1)


if __name__ == "__main__":
    main()
