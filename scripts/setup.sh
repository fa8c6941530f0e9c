# shellcheck shell=bash
# Sourced by ./run: finds or installs the toolchain and libraries, and builds.
: "${root:?}"

cache=${XDG_CACHE_HOME:-$HOME/.cache}/telemat
preset=${TELEMAT_PRESET:-release}
build_dir=$root/build
[ "$preset" = release ] || build_dir=$root/build-$preset
cuda=${TELEMAT_CUDA:-auto}
[ "$preset" = release ] || cuda=off
conda=$(command -v micromamba || command -v mamba || command -v conda || :)
route=${TELEMAT_SETUP:-$([ -n "$conda" ] && echo conda || echo apt)}
# Clang builds the fuzzers against the distribution's libraries.
[ "$preset" != fuzz ] || [ "$route" = none ] || route=apt
prefix=""

apt_packages=(g++ cmake ninja-build ccache pkg-config protobuf-compiler protobuf-compiler-grpc
  libprotobuf-dev libgrpc++-dev libabsl-dev libopenblas-dev libspdlog-dev libcli11-dev
  libcpp-httplib-dev libmimalloc-dev nlohmann-json3-dev libgtest-dev libgmock-dev libssl-dev
  zlib1g-dev libzip-dev prometheus-cpp-dev openssl strace)
[ "$preset" != fuzz ] || apt_packages+=(clang-19 libclang-rt-19-dev)

digest() { sha256sum | cut -c1-12; }

apt_install() {
  command -v dpkg-query >/dev/null ||
    fail "this is not Debian or Ubuntu: put micromamba on the PATH, or install the libraries and set TELEMAT_SETUP=none"
  local package missing=() as_root=()
  for package in "$@"; do
    [ "$(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null)" = installed ] ||
      missing+=("$package")
  done
  [ ${#missing[@]} -gt 0 ] || return 0
  say "installing with apt: ${missing[*]}"
  [ "$(id -u)" -eq 0 ] || as_root=(sudo)
  "${as_root[@]}" apt-get update -qq
  "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
    apt-get install -y -qq --no-install-recommends "${missing[@]}" >/dev/null
}

# conda_environment NAME TEXT: creates, once, the environment that TEXT describes, and prints where.
conda_environment() {
  [ -n "$conda" ] || fail "this needs micromamba, mamba or conda on the PATH"
  local path
  path=$cache/$1-$(digest <<<"$2")
  if [ ! -e "$path/.complete" ]; then
    say "creating $path from conda-forge; this happens once"
    mkdir -p "$cache"
    rm -rf "$path"
    printf '%s\n' "$2" >"$path.yml"
    local create=(env create)
    [[ $conda != *micromamba ]] || create=(create --yes)
    CONDA_ALWAYS_YES=true "$conda" "${create[@]}" --prefix "$path" --file "$path.yml" >"$path.log" 2>&1 ||
      fail "$(tail -n 30 "$path.log")"
    touch "$path/.complete"
  fi
  printf '%s\n' "$path"
}

set_up() {
  case $route in
  conda)
    local text
    text=$(<"$root/environment.yml")
    # One that has CUDA does as well, and lets the two builds share their compilations.
    [ "$cuda" != off ] || [ -e "$cache/env-$(digest <<<"$text")/.complete" ] ||
      text=$(grep -v '# cuda$' <<<"$text")
    prefix=$(conda_environment env "$text")
    PATH=$prefix/bin:$PATH
    CC=$prefix/bin/$(uname -m)-conda-linux-gnu-gcc
    CXX=$prefix/bin/$(uname -m)-conda-linux-gnu-g++
    export CC CXX PKG_CONFIG_PATH=$prefix/lib/pkgconfig
    ;;
  apt) apt_install "${apt_packages[@]}" ;;
  none) ;;
  *) fail "TELEMAT_SETUP must be conda, apt or none" ;;
  esac
}

configure() {
  set_up
  export CCACHE_BASEDIR=$root CCACHE_NOHASHDIR=1
  local options=(--preset "$preset" "-DCMAKE_PREFIX_PATH=$prefix" "-DTELEMAT_CUDA=$cuda"
    "-DTELEMAT_WERROR=${TELEMAT_WERROR:-OFF}")
  # CMake remembers the compiler and the libraries, so a change of set-up starts afresh.
  local stamp=$build_dir/.configured
  [ "$(cat "$stamp" 2>/dev/null)" != "$root ${options[*]}" ] || return 0
  say "configuring"
  cmake -S "$root" --fresh --log-level=WARNING "${options[@]}" >&2
  printf '%s\n' "$root ${options[*]}" >"$stamp"
}

build() {
  configure
  say "building: $*"
  cmake --build "$build_dir" --parallel "${CMAKE_BUILD_PARALLEL_LEVEL:-$(nproc)}" --target "$@" >&2
}

# The tests need NumPy 2, which the distributions lack, so they get a virtual environment.
set_up_python() {
  local base=${prefix:-/usr}/bin/python3 path
  [ "$route" != apt ] || apt_install python3-venv ca-certificates
  [ "$route" != none ] || base=python3
  path=$cache/python-$({ echo "$base" && cat "$root/tests/requirements.txt"; } | digest)
  python=$path/bin/python
  [ ! -e "$path/.complete" ] || return 0
  say "installing the tests' Python packages in $path"
  "$base" -m venv --clear "$path"
  "$python" -m pip install --quiet --no-compile --requirement "$root/tests/requirements.txt"
  touch "$path/.complete"
}
