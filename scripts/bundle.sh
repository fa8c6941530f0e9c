# shellcheck shell=bash
# Sourced by ./run: packs the programs and their libraries, so that a host needs no toolchain.
# With --image it leaves the files that docker/Dockerfile copies, unpacked, in build/image.
: "${root:?}" "${build_dir:?}" "${route:?}"

programs=(telemat-server telemat telemat-demo)
stage=$build_dir/bundle/telemat
case ${1:-} in
"") ;;
--image)
  programs=(telemat-server telemat)
  stage=$build_dir/image/telemat
  ;;
--tests) programs+=(telemat-{bench,examples,faulty-server,steady-load} telemat-{unit,simulated,engine,contract,client}-tests) ;;
*) fail "usage: ./run bundle [--tests | --image]" ;;
esac
build "${programs[@]}"
[ "$route" != apt ] || apt_install patchelf xz-utils

rm -rf "${stage%/*}"
mkdir -p "$stage"/{bin,lib}
# The toolchain's own, since a machine with only conda has no other.
strip=$(sed -n 's/^CMAKE_STRIP:[A-Z]*=//p' "$build_dir/CMakeCache.txt")

# The host supplies the C library, and CUDA from its loader path or its usual place.
from_host='^(lib(c|m|dl|rt|pthread|util|resolv|anl)\.so|ld-linux|libcu(da|blas)|libnv)'
say "collecting the libraries"
for program in "${programs[@]}"; do
  cp "$build_dir/bin/$program" "$stage/bin"
  "$strip" "$stage/bin/$program"
  # shellcheck disable=SC2016 # $ORIGIN is for the loader.
  patchelf --set-rpath '$ORIGIN/../lib:/usr/local/cuda/lib64' "$stage/bin/$program"
  while read -r name arrow path _; do
    [[ $arrow == "=>" && ! $name =~ $from_host && ! -e $stage/lib/$name ]] || continue
    [ -f "$path" ] || fail "cannot find $name, which $program needs"
    cp --dereference "$path" "$stage/lib/$name"
    # shellcheck disable=SC2016
    patchelf --set-rpath '$ORIGIN' "$stage/lib/$name"
  done < <(ldd "$build_dir/bin/$program")
done

if [ "${1:-}" = --image ]; then
  cp "$root/docker/telemat-server-reloading" "$stage/bin"
  # The container runtime brings the driver, so libcuda is never among these.
  mkdir "$build_dir/image/cuda"
  while read -r name _ path _; do
    [[ $name =~ ^lib(cudart|cublasLt|nvrtc)\.so ]] || continue
    libraries=("$path")
    # NVRTC opens this one by its version, when it first compiles.
    [[ $name != libnvrtc* ]] || libraries+=("${path%/*}/libnvrtc-builtins.so.${name##*.}".?)
    cp --dereference --preserve=timestamps "${libraries[@]}" "$build_dir/image/cuda"
  done < <(ldd "$build_dir/bin/telemat-server")
  # The image's user is not their owner, whatever the umask was.
  chmod -R u=rwX,go=rX "$build_dir/image"
  say "wrote $build_dir/image"
  exit
fi

cp -r "$root"/{run,README.md,docs} "$build_dir/share" "$stage"
if [ "${1:-}" = --tests ]; then
  # All but the C++ sources, and the tests that need the source tree.
  tar -C "$root" -c --exclude={'*.cc','*.h',CMakeLists.txt,'.*',__pycache__,test_layers.py} \
    --exclude=tests/deploy bench client/python tests | tar -C "$stage" -x
  find "$stage/tests" -type d -empty -delete
fi

say "compressing"
mkdir -p "$root/dist"
XZ_OPT=${XZ_OPT:--T0 -3} tar -C "$stage/.." -cJf "$root/dist/telemat.tar.xz" telemat
say "wrote dist/telemat.tar.xz ($(du -h "$root/dist/telemat.tar.xz" | cut -f1))"
