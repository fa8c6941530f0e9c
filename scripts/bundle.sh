# shellcheck shell=bash
# Sourced by ./run: packs the programs and their libraries, so that a host needs no toolchain.
: "${root:?}" "${build_dir:?}" "${route:?}"

programs=(telemat-server telemat telemat-demo)
case ${1:-} in
"") ;;
--tests) programs+=(telemat-{bench,examples,faulty-server} telemat-{unit,simulated,engine,contract,client}-tests) ;;
*) fail "usage: ./run bundle [--tests]" ;;
esac
build "${programs[@]}"
[ "$route" != apt ] || apt_install patchelf xz-utils

stage=$build_dir/bundle/telemat
rm -rf "$stage"
mkdir -p "$stage"/{bin,lib} "$root/dist"
cp -r "$root"/{run,README.md,docs} "$build_dir/share" "$stage"
if [ "${1:-}" = --tests ]; then
  # All but the C++ sources, and the test that reads those.
  tar -C "$root" -c --exclude={'*.cc','*.h',CMakeLists.txt,'.*',__pycache__,test_layers.py} \
    bench tests | tar -C "$stage" -x
  find "$stage/tests" -type d -empty -delete
fi

# The host supplies the C library, and CUDA from its loader path or its usual place.
from_host='^(lib(c|m|dl|rt|pthread|util|resolv|anl)\.so|ld-linux|libcu(da|blas)|libnv)'
say "collecting the libraries"
for program in "${programs[@]}"; do
  cp "$build_dir/bin/$program" "$stage/bin"
  strip "$stage/bin/$program"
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

say "compressing"
XZ_OPT=${XZ_OPT:--T0 -3} tar -C "$stage/.." -cJf "$root/dist/telemat.tar.xz" telemat
say "wrote dist/telemat.tar.xz ($(du -h "$root/dist/telemat.tar.xz" | cut -f1))"
