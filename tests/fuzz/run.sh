#!/usr/bin/env bash
# run.sh BUILD_FOLDER [SECONDS [TARGET...]]
#
# Without SECONDS, each target makes a fixed number of runs from its seeds and a fixed random seed.
# With it, each runs for that long, and adds to a corpus that is kept in the build folder.
set -euo pipefail

here=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
build=$1 seconds=${2:-}
declare -A runs=([request]=6000 [expression]=30000 [stored]=20000 [tokens]=10000 [npy]=5000
  [packed]=2000 [safetensors]=3000 [market]=5000 [table]=4000)
targets=("${@:3}")
[ ${#targets[@]} -gt 0 ] || targets=(request expression stored tokens npy packed safetensors market table)
# Without LLVM's symbolizer, binutils' names the frames of a report.
export ASAN_OPTIONS=${ASAN_OPTIONS:-malloc_context_size=2}:allow_addr2line=1:external_symbolizer_path=/usr/bin/addr2line
export UBSAN_OPTIONS=print_stacktrace=1:$ASAN_OPTIONS

# Addresses steer libFuzzer, so only fixed ones make a run repeatable. Some containers forbid them.
launcher=(env)
if setarch -R true 2>/dev/null; then launcher=(setarch -R); fi

# Requests are paragraphs in protobuf's text format. Other seeds are lines, with printf's escapes.
write_seeds() {
  local target=$1 folder=$2 seed count=0
  if [ "$target" = request ]; then
    while IFS= read -r -d '' seed; do
      protoc -I "$here/../../proto" --encode=telemat.v1.ExecuteRequest \
        telemat/v1/compute_service.proto <<<"$seed" >"$folder/$count"
      count=$((count + 1))
    done < <(sed 's/^$/\x00/; $s/$/\x00/' "$here/seeds/request.txt")
  else
    while IFS= read -r seed; do
      count=$((count + 1))
      printf '%b' "$seed" >"$folder/$count"
    done <"$here/seeds/$target.txt"
  fi
}

for target in "${targets[@]}"; do
  work=$build/fuzz/$target
  rm -rf "$work/seeds"
  mkdir -p "$work/seeds" "$work/corpus"
  write_seeds "$target" "$work/seeds"
  if [ -n "$seconds" ]; then
    options=("-max_total_time=$seconds" -entropic_scale_per_exec_time=1 "$work/corpus" "$work/seeds")
  else
    # A folder's order depends on the file system, so the seeds are listed.
    options=(-seed=1 "-runs=${runs[$target]}" -reload=0
      "-seed_inputs=$(printf '%s\n' "$work"/seeds/* | LC_ALL=C sort | paste -sd,)")
  fi
  if ! "${launcher[@]}" "$build/bin/telemat-fuzz-$target" -max_len=1024 -timeout=60 -print_funcs=0 \
    "-dict=$here/words/$target.txt" "-artifact_prefix=$work/" "${options[@]}" >"$work/log" 2>&1; then
    tail -n 80 "$work/log"
    exit 1
  fi
  printf '%s: %s; %s\n' "$target" "$(grep '^Done' "$work/log")" \
    "$(grep -o 'DONE .* ft: [0-9]*' "$work/log" | grep -o 'cov.*')"
done
