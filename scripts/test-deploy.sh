# shellcheck shell=bash
# Sourced by ./run: tests the image, the chart, the monitoring and the installed package.
# With "quick" it leaves out the tests marked slow. Other arguments go to pytest.
: "${root:?}" "${build_dir:?}" "${cache:?}"

# conda-forge's Prometheus lacks promtool. The distribution's is only unpacked, since installing it
# would start a service.
unpack_prometheus() {
  [ ! -e "$1/.complete" ] || return 0
  say "unpacking Prometheus in $1"
  rm -rf "$1"
  mkdir -p "$1"/lists/partial
  local apt=(-qq -o "Dir::State::Lists=$1/lists" -o "Dir::Cache=$1/lists"
    -o "APT::Sandbox::User=$(id -un)") names=(prometheus) file
  apt-get "${apt[@]}" update
  # Newer releases pack it apart.
  [ -z "$(apt-cache "${apt[@]}" show promtool 2>/dev/null)" ] || names+=(promtool)
  (cd "$1/lists" && apt-get "${apt[@]}" download "${names[@]}")
  for file in "$1"/lists/*.deb; do dpkg-deb --extract "$file" "$1"; done
  rm -rf "$1/lists"
  touch "$1/.complete"
}

selection=()
packages=(chromium chromium-driver)
if [ "${1:-}" = quick ]; then
  selection=(-m 'not slow')
  shift
else
  packages+=(buildah mmdebstrap procps xz-utils)
fi
apt_install "${packages[@]}"
unpack_prometheus "$cache/prometheus"
tools=$(conda_environment deploy "$(<"$root/scripts/deploy-environment.yml")")

build telemat-server telemat
set_up_python
venv=$cache/python-deploy-$({ echo "${python:?}" && cat "$root/tests/deploy/requirements.txt"; } | digest)
if [ ! -e "$venv/.complete" ]; then
  say "installing the deployment tests' Python packages in $venv"
  "$python" -m venv --clear "$venv"
  "$venv/bin/python" -m pip install --quiet --no-compile \
    --requirement "$root/tests/deploy/requirements.txt"
  touch "$venv/.complete"
fi

cd "$root" || exit
PATH=$venv/bin:$tools/bin:$cache/prometheus/usr/bin:$PATH TELEMAT_TEST_BUILD=$build_dir \
  exec "$venv/bin/python" -m pytest -q -p no:cacheprovider "${selection[@]}" tests/deploy "$@"
