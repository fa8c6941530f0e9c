# shellcheck shell=bash
# Sourced by ./run: checks the format and runs the linters. With --fix, it reformats instead.
: "${root:?}" "${build_dir:?}" "${cache:?}"

tools=$(conda_environment lint "$(<"$root/scripts/lint-environment.yml")")/bin
cd "$root" || exit
files() { git ls-files --cached --others --exclude-standard "$@"; }
mapfile -t cxx < <(files '*.h' '*.cc' '*.cuh')

if [ "${1:-}" = --fix ]; then
  "$tools/clang-format" -i "${cxx[@]}"
  "$tools/buf" format --write proto
  "$tools/ruff" check --quiet --fix-only .
  "$tools/ruff" format --quiet .
  exit
fi

say "clang-format"
"$tools/clang-format" --dry-run --Werror "${cxx[@]}"
say "buf"
"$tools/buf" lint proto
"$tools/buf" format --diff --exit-code proto
say "shellcheck"
"$tools/shellcheck" --external-sources run .ci/run scripts/*.sh tests/fuzz/run.sh \
  docker/telemat-server-reloading
say "ruff"
"$tools/ruff" check .
"$tools/ruff" format --check .
say "mypy"
"$tools/mypy" bench scripts client/python/telemat

build all
say "clang-tidy"
"$tools/python" scripts/tidy.py "$tools/clang-tidy" "$build_dir" "$cache/tidy"
