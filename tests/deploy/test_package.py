"""A program outside the checkout builds against the client, installed or fetched, and runs."""

import os

import pytest
from checkouts import copy_as_repository, run
from locations import BUILD, ROOT, clean_environment

PROGRAM = """
#include <telemat/client.h>

#include <iostream>

int main(int, char** argv) {
  const std::vector<float> a{1, 2, 3, 4};
  telemat::Client gpu{argv[1]};
  const telemat::Tensor x = gpu.upload(std::span{a}, {2, 2});
  for (const float value : matmul(x, x).get<float>()) std::cout << value << ' ';
}
"""


def cached(name):
    lines = (BUILD / "CMakeCache.txt").read_text().splitlines()
    return next(line.partition("=")[2] for line in lines if line.startswith(f"{name}:"))


def build_and_run(folder, finding, server, *prefixes):
    (folder / "main.cc").write_text(PROGRAM)
    (folder / "CMakeLists.txt").write_text(
        f"cmake_minimum_required(VERSION 3.25)\nproject(user C CXX)\n{finding}\n"
        "add_executable(user main.cc)\ntarget_link_libraries(user PRIVATE telemat::client)\n"
    )
    built = folder / "built"
    path = ";".join([*map(str, prefixes), cached("CMAKE_PREFIX_PATH")])
    compiler = f"-DCMAKE_CXX_COMPILER={cached('CMAKE_CXX_COMPILER')}"
    run("cmake", "-S", folder, "-B", built, "-GNinja", f"-DCMAKE_PREFIX_PATH={path}", compiler)
    run("cmake", "--build", built, "--parallel", os.cpu_count())
    assert run(built / "user", server.address, env=clean_environment()) == "7 10 15 22 "
    assert not [name for name in ("cuda", "openblas", "zip") if name in run("ldd", built / "user")]
    return built


def test_the_installed_package(tmp_path, start_server):
    run("cmake", "--install", BUILD, "--prefix", tmp_path / "staged")
    prefix = (tmp_path / "staged").rename(tmp_path / "moved")
    for file in prefix.rglob("*.cmake"):
        assert str(ROOT) not in file.read_text()
    server = start_server(devices="cpu", program=prefix / "bin" / "telemat-server")
    command = [prefix / "bin" / "telemat", "--server", server.address]
    assert run(*command, "eval", "sum(arange(5))", env=clean_environment()) == "10\n"
    build_and_run(tmp_path, "find_package(telemat 0.1 REQUIRED)", server, prefix)


@pytest.mark.slow
def test_the_client_alone_through_fetch_content(tmp_path, start_server):
    repository = copy_as_repository(tmp_path / "repository")
    finding = (
        "include(FetchContent)\n"
        f"FetchContent_Declare(telemat GIT_REPOSITORY {repository.as_uri()} GIT_TAG main)\n"
        "FetchContent_MakeAvailable(telemat)"
    )
    built = build_and_run(tmp_path, finding, start_server(devices="cpu"))
    libraries = sorted(path.name for path in built.rglob("*.a"))
    assert libraries == [f"libtelemat_{name}.a" for name in ("client", "core", "proto", "wire")]
    searched = (built / "CMakeCache.txt").read_text()
    assert not [
        name for name in ("CUDA_INCLUDE", "OpenBLAS", "spdlog", "CLI11") if name in searched
    ]
