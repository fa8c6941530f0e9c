"""docker/Dockerfile: its lint, and both targets, built and run.

TELEMAT_TEST_IMAGE_FILES  a .tar.xz to write, with the cuda image's files less CUDA's libraries
"""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from command_line import CommandLine
from images import Builder, Container, output_of
from locations import ROOT
from rpc_client import RpcClient
from waiting import wait_for

DOCKERFILE = ROOT / "docker" / "Dockerfile"
CUDA = "/usr/local/cuda/lib64"
slow = pytest.mark.slow


def lint(dockerfile):
    """Runs BuildKit's checks, Hadolint's and ShellCheck's. The slow ones would ask a registry."""
    meant = [
        "tally/no-unreachable-stages",  # There are two targets.
        "tally/copy-after-user-without-chown",  # The server must not own its programs.
    ]
    command = ["tally", "lint", "--no-config", "--slow-checks=off", "--fail-level=info"]
    command += ["--ignore", ",".join([*meant, "tally/newline-*"]), "--context", ROOT, dockerfile]
    return subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True)


def test_the_dockerfile_passes_the_linter():
    done = lint(DOCKERFILE)
    assert done.returncode == 0, done.stdout + done.stderr


def test_the_linter_notices_a_fault(tmp_path):
    faulty = tmp_path / "Dockerfile"
    faulty.write_text(DOCKERFILE.read_text() + "ENV PLACE=$UNDEFINED\n")
    done = lint(faulty)
    assert done.returncode == 1
    assert "UndefinedVar" in done.stdout


def test_the_context_has_every_folder_that_the_build_reads():
    lines = (ROOT / ".dockerignore").read_text().splitlines()
    cmake = (ROOT / "CMakeLists.txt").read_text()
    read = re.findall(r"(?:add_subdirectory|include)\(([a-z]+)[/)]", cmake)
    assert "server" in read
    assert set(read) <= {line[1:] for line in lines if line.startswith("!")}


@pytest.fixture(scope="module")
def builder(tmp_path_factory):
    if os.geteuid() != 0 or not shutil.which("micromamba"):
        pytest.skip("building and running an image needs root and micromamba")
    folder = tmp_path_factory.mktemp("images")
    try:
        yield Builder(folder)
    finally:
        shutil.rmtree(folder)


@pytest.fixture(scope="module")
def cpu(builder):
    return builder.build("cpu")


@pytest.fixture(scope="module")
def cuda(builder):
    return builder.build("cuda")


@pytest.fixture(params=["cpu", "cuda"])
def image(request):
    return request.getfixturevalue(request.param)


@slow
def test_the_cpu_image_serves_and_keeps_durable_tensors_in_its_volume(cpu, tmp_path):
    container = Container(cpu, tmp_path)
    command = [*cpu.config["Entrypoint"], "--allow-anonymous"]
    a = np.arange(12, dtype=np.float32).reshape(3, 4)
    with container.serving(*command) as pid:
        status = Path(f"/proc/{pid}/status").read_text()
        assert re.search(r"^Uid:(\s+10001){4}$", status, re.MULTILINE)
        assert re.search(r"^NSpid:.*\s1$", status, re.MULTILINE)
        telemat = CommandLine(container.address, tmp_path)
        telemat.save(a=a)
        np.testing.assert_array_equal(telemat.result("eval", "a @ a.T", "a=a.npy"), a @ a.T)
        telemat.run("put", "kept", "a.npy", "--durable")
    assert " warning " not in container.log()

    with container.serving(*command):
        printed = container.output("telemat", "reduce", "sum", "@kept")
    assert float(printed.split()[-1]) == a.sum()


@slow
def test_the_health_check_follows_the_server(cpu, tmp_path):
    container = Container(cpu, tmp_path)
    form, *check = cpu.config["Healthcheck"]["Test"]
    assert form == "CMD"
    with container.serving(*cpu.config["Entrypoint"], "--allow-anonymous"):
        container.output(*check)
    assert container.run(*check).returncode == 1


@slow
def test_the_reloading_entry_point_works_in_the_image(cpu, tmp_path):
    container = Container(cpu, tmp_path)
    container.variables["TELEMAT_TOKENS"] = "/var/lib/telemat/tokens.json"
    container.output("telemat-server-reloading", "token", "add", "--tenant", "first")
    with container.serving("telemat-server-reloading"):
        token = container.output("telemat-server", "token", "add", "--tenant", "second").strip()
        wait_for(lambda: "reloaded" in container.log(), True)
        with RpcClient(container.address, token=token) as client:
            assert len(client.status().devices) == 1


@slow
def test_an_image_does_not_serve_until_it_is_told_who_may_call(image, tmp_path):
    done = Container(image, tmp_path).run(*image.config["Entrypoint"], network=False)
    assert done.returncode == 1
    assert "--tokens" in done.stderr and "--allow-anonymous" in done.stderr


@slow
def test_the_cuda_image_without_a_gpu_says_how_to_pass_one(cuda, tmp_path):
    command = [*cuda.config["Entrypoint"], "--allow-anonymous"]
    done = Container(cuda, tmp_path).run(*command, network=False)
    assert done.returncode == 1
    assert "no usable GPU" in done.stderr
    assert "--gpus all" in done.stderr and "nvidia.com/gpu" in done.stderr


@slow
def test_the_user_can_write_only_the_volumes_even_if_the_root_is_writable(image, tmp_path):
    search = ["find", "/", "-mindepth", "1", "(", "-path", "/proc", "-o", "-path", "/dev", ")"]
    search += ["-prune", "-o", "!", "-type", "l", "-writable", "!", "-perm", "-1000", "-print"]
    # Sticky folders, such as /tmp, are the base image's. So are some that find cannot read.
    found = Container(image, tmp_path).run(*search, read_only=False).stdout.split()
    assert sorted(found) == ["/var/cache/telemat", "/var/lib/telemat"]


@slow
def test_an_image_adds_only_the_programs_and_what_they_load(builder, image, tmp_path):
    programs = [f"/opt/telemat/bin/{name}" for name in ("telemat", "telemat-server")]
    listing = Container(image, tmp_path).output("ldd", *programs)
    assert "not found" not in listing
    loaded = {os.path.normpath(path) for path in re.findall(r"=> (\S+)", listing)}
    added = image.files() - builder.image("base").files()
    opened_later = {"/opt/telemat/bin/telemat-server-reloading"}
    if image.variables["TELEMAT_DEVICES"] == "cuda":
        opened_later.add(f"{CUDA}/libnvrtc-builtins.so.13.0")
    else:
        assert not [path for path in added if path.startswith(CUDA)]
    assert added - loaded - set(programs) == opened_later
    assert not [path for path in added if re.search(r"/lib(cuda|nvidia-ml)\.so", path)]


@slow
def test_the_cuda_image_has_all_that_nvrtc_needs_to_compile(cuda):
    script = """if True:
        import ctypes, sys
        nvrtc, program = ctypes.CDLL(sys.argv[1]), ctypes.c_void_p()
        source = b"__global__ void kernel(float* x) { *x = expf(*x); }"
        assert nvrtc.nvrtcCreateProgram(ctypes.byref(program), source, None, 0, None, None) == 0
        assert nvrtc.nvrtcCompileProgram(program, 1, (ctypes.c_char_p * 1)(b"-arch=sm_90")) == 0
        print(open("/proc/self/maps").read())
    """
    mapped = output_of(sys.executable, "-c", script, f"{cuda.root}{CUDA}/libnvrtc.so.13", env={})
    assert f"{cuda.root}{CUDA}/libnvrtc-builtins" in mapped


@slow
def test_the_cuda_images_files_run_a_job_from_another_folder(cuda, tmp_path, start_server):
    """On a GPU if this machine has one."""
    archive = Path(os.environ.get("TELEMAT_TEST_IMAGE_FILES") or tmp_path / "files.tar.xz")
    archive.parent.mkdir(parents=True, exist_ok=True)
    output_of("tar", "-C", cuda.root / "opt", "-I", "xz -T0 -1", "-cf", archive, "telemat")
    output_of("tar", "-C", tmp_path, "-xf", archive)
    server = start_server(
        program=tmp_path / "telemat/bin/telemat-server",
        env={"LD_LIBRARY_PATH": f"{cuda.root}{CUDA}"},
        devices="auto",
    )
    telemat = CommandLine(server.address, tmp_path)
    a = np.arange(12, dtype=np.float32).reshape(3, 4)
    telemat.save(a=a)
    np.testing.assert_array_equal(telemat.result("eval", "a @ a.T + 1", "a=a.npy"), a @ a.T + 1)
