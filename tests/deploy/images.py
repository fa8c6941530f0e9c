"""Builds docker/Dockerfile with buildah, and runs the result, where there is no Docker engine.

Nothing is pulled. mmdebstrap makes the base image, and the build image adds this machine's
micromamba. Builds use this machine's toolchain, packages and ccache, so a second one is quick.
"""

import json
import os
import re
import shutil
import signal
import ssl
import subprocess
from contextlib import contextmanager, suppress
from pathlib import Path

from locations import ROOT
from waiting import wait_for

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
RELEASE = "bookworm"
LOCALE = ("LANG", "LC_ALL", "LC_CTYPE", "LC_MESSAGES")
START_SECONDS = 120

# Arguments: the root, each volume's folder and place, "--", and then those of chroot.
_ENTER = """
set -e
root=$1; shift
mount --bind "$root" "$root"
while [ "$1" != -- ]; do mount --bind "$1" "$root$2"; shift 2; done; shift
mount -t proc proc "$root/proc"
mount --rbind /dev "$root/dev"
mount -o remount,bind,"$0" "$root"
exec chroot "$@"
"""


def output_of(*command, **options):
    done = subprocess.run(
        list(map(str, command)), stdin=subprocess.DEVNULL, capture_output=True, text=True, **options
    )
    assert done.returncode == 0, f"{done.stdout[-8000:]}\n{done.stderr[-8000:]}"
    return done.stdout.strip()


def _debian():
    """Debian's essential packages, which are fewer than those of its slim image."""
    archive = CACHE / "telemat" / f"{RELEASE}-essential.tar"
    if not archive.exists():
        archive.parent.mkdir(parents=True, exist_ok=True)
        draft = archive.with_suffix(".new.tar")
        output_of("mmdebstrap", "--variant=essential", RELEASE, draft)
        draft.rename(archive)
    return archive


class Builder:
    """buildah, with all its storage in `folder`."""

    def __init__(self, folder):
        self._folder = folder
        self._commit("base", "scratch", [("add", _debian(), "/")])
        # What the package client needs to reach its channel as it does from this machine.
        files = {
            "/usr/local/bin/micromamba": shutil.which("micromamba"),
            "/etc/ssl/certs/ca-certificates.crt": ssl.get_default_verify_paths().cafile,
            "/root/.condarc": Path.home() / ".condarc",
            "/root/.mambarc": Path.home() / ".mambarc",
        }
        found = {place: Path(file) for place, file in files.items() if file}
        steps = [("copy", file.resolve(), place) for place, file in found.items() if file.exists()]
        # The locale is part of ccache's keys.
        locale = [f"{name}={os.environ[name]}" for name in LOCALE if name in os.environ]
        self._commit("builder", "base", steps, locale)

    def buildah(self, *arguments):
        storage = ["--root", self._folder / "storage", "--runroot", self._folder / "run"]
        storage += ["--storage-driver", "vfs"]
        settings = {"BUILDAH_ISOLATION": "chroot", "TMPDIR": self._folder}
        return output_of("buildah", *storage, *arguments, env=os.environ | settings)

    def _commit(self, name, parent, steps, variables=()):
        container = self.buildah("from", "--pull-never", parent)
        for verb, *arguments in steps:
            self.buildah(verb, container, *arguments)
        for variable in variables:
            self.buildah("config", "--env", variable, container)
        self.buildah("commit", "--rm", container, name)

    def build(self, target):
        packages = json.loads(output_of("micromamba", "info", "--json"))["package cache"][0]
        options = []
        for folder in (CACHE / "telemat", CACHE / "ccache", Path(packages)):
            folder.mkdir(parents=True, exist_ok=True)
            options += ["--volume", f"{folder}:{folder}"]
        arguments = {
            "BASE_IMAGE": "localhost/base",
            "BUILD_IMAGE": "localhost/builder",
            "XDG_CACHE_HOME": CACHE,
            "CONDA_PKGS_DIRS": packages,
            # With this machine's folder and flags, its ccache serves.
            "SOURCE_DIR": ROOT,
            "TELEMAT_WERROR": os.environ.get("TELEMAT_WERROR", "OFF"),
        }
        for name, value in arguments.items():
            options += ["--build-arg", f"{name}={value}"]
        # The OCI format has no health checks.
        options += ["--format", "docker", "--file", ROOT / "docker" / "Dockerfile"]
        self.buildah("bud", "--pull-never", *options, "--target", target, "--tag", target, ROOT)
        return self.image(target)

    def image(self, name):
        container = self.buildah("from", "--pull-never", name)
        described = json.loads(self.buildah("inspect", "--type", "image", name))
        return Image(Path(self.buildah("mount", container)), described["Docker"]["config"])


class Image:
    def __init__(self, root, config):
        self.root, self.config = root, config
        self.variables = dict(entry.split("=", 1) for entry in config.get("Env") or [])

    def files(self):
        paths = (path for path in self.root.rglob("*") if not path.is_dir())
        return {f"/{path.relative_to(self.root)}" for path in paths}


class Container:
    """Runs commands as an engine would: as the image's user, with its variables and volumes."""

    def __init__(self, image, folder):
        self._image = image
        self._log = folder / "container.log"
        self.variables = dict(image.variables)
        self.volumes = {}
        for number, place in enumerate(image.config["Volumes"]):
            self.volumes[place] = folder / f"volume-{number}"
            output_of("cp", "--archive", f"{image.root}{place}", self.volumes[place])

    def _command(self, arguments, read_only=True, network=True):
        """The command is process 1 of its own namespace."""
        command = ["unshare", "--mount", "--pid", "--kill-child", *([] if network else ["--net"])]
        command += ["sh", "-c", _ENTER, "ro" if read_only else "rw", self._image.root]
        for place, folder in self.volumes.items():
            command += [folder, place]
        user = self._image.config["User"]
        command += ["--", f"--userspec={user}", "--groups=", self._image.root, "env", "-i"]
        return command + [f"{name}={value}" for name, value in self.variables.items()] + arguments

    def run(self, *arguments, **options):
        return subprocess.run(
            self._command(list(arguments), **options),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=START_SECONDS,
        )

    def output(self, *arguments, **options):
        done = self.run(*arguments, **options)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def log(self):
        return self._log.read_text(errors="replace")

    @contextmanager
    def serving(self, *command):
        """Gives the server's process id, once it is ready on loopback. It must stop with 0."""
        self.variables |= {"TELEMAT_LISTEN": "127.0.0.1:0", "TELEMAT_HTTP": "127.0.0.1:0"}
        with self._log.open("wb") as log:
            outer = subprocess.Popen(
                self._command(list(command)), stdin=subprocess.DEVNULL, stderr=log
            )
        try:
            wait_for(
                lambda: "info ready" in self.log() or outer.poll() is not None, True, START_SECONDS
            )
            assert outer.poll() is None, self.log()
            self.address = re.search(r"serving gRPC on (\S+)", self.log())[1]
            self.variables["TELEMAT_SERVER"] = self.address
            self.variables["TELEMAT_HTTP"] = re.search(r"serving HTTP on (\S+)", self.log())[1]
            pid = int(output_of("ps", "-o", "pid=", "--ppid", outer.pid))
            yield pid
            os.kill(pid, signal.SIGTERM)
            assert outer.wait(START_SECONDS) == 0, self.log()
        finally:
            # Changing its user has cleared the signal that it would get at its parent's death.
            inner = subprocess.run(
                ["ps", "-o", "pid=", "--ppid", str(outer.pid)], capture_output=True
            )
            for each in inner.stdout.split():
                with suppress(ProcessLookupError):
                    os.kill(int(each), signal.SIGKILL)
            outer.kill()
            outer.wait()
