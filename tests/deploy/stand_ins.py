"""Runs the server outside a container, with the command and variables that a manifest gives it."""

import os
import re
import shutil

from locations import BUILD, ROOT

DOCKERFILE = ROOT / "docker" / "Dockerfile"


def image_variables():
    """The server's variables that both images set."""
    runtime = DOCKERFILE.read_text().split(" AS runtime\n")[1].split("\nFROM ")[0]
    return dict(re.findall(r"\b(TELEMAT_\w+)=(\S+)", runtime))


def as_in_container(root, program, variables):
    """ServerProcess's keywords, with `root` for the container's. It overrides the addresses."""
    path = os.pathsep.join([str(BUILD / "bin"), str(ROOT / "docker"), os.environ["PATH"]])
    moved = {
        name: f"{root}{value}" if value.startswith("/") else value
        for name, value in (image_variables() | variables).items()
    }
    return {"program": shutil.which(program, path=path), "env": moved | {"PATH": path}}
