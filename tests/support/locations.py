"""Where the things under test are, in a checkout or a bundle, and the environment they run in."""

import os
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("TELEMAT_TEST_BUILD") or ROOT / "build").resolve()
SERVER = BUILD / "bin" / "telemat-server"
FAULTY_SERVER = BUILD / "bin" / "telemat-faulty-server"
COMMAND = BUILD / "bin" / "telemat"
PROTOSET = BUILD / "share" / "telemat" / "telemat.protoset"
README = ROOT / "README.md"


def clean_environment(extra=None):
    """This process's environment, less what would reconfigure or reroute a program under test."""
    kept = {
        name: value
        for name, value in os.environ.items()
        if (name == "TELEMAT_KERNEL_CACHE" or not name.startswith("TELEMAT_"))
        and not name.lower().endswith("_proxy")
    }
    return kept | (extra or {})
