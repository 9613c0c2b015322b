#!/usr/bin/env bash
# Usage: tools/gpu-report.sh [REPORT]
# Builds Ferry, tests and times it on each GPU, and writes one report: by default build/gpu-report.md.
# It needs no network, and goes on after a failure. docs/gpu.md has its settings.
set -uo pipefail
report=$(realpath -m "${1:-$(dirname "$0")/../build/gpu-report.md}")
cd "$(dirname "$0")/.." || exit 1

limit=${GPU_REPORT_SECONDS:-570}
build=${BUILD:-build}
kit=$PWD/build/gpu-kit
logs=$(mktemp -d)
trap 'rm -rf "$logs"' EXIT
mkdir -p "$(dirname "$report")"
echo "# Ferry on $(date +%F)" >"$report"
failures=0

# run NAME PERCENT COMMAND...: it is stopped once that much of the whole time limit has passed.
run() {
    local name=$1 left=$((limit * $2 / 100 - SECONDS)) began=$SECONDS status=0
    shift 2
    timeout --kill-after=5 "$((left > 1 ? left : 1))" "$@" >"$logs/$name" 2>&1 </dev/null || status=$?
    echo "$status $((SECONDS - began))" >"$logs/$name.status"
}

# Adds the outcome of a command that has ended to the report, with the end of its output.
note() {
    local status seconds outcome=passed
    read -r status seconds <"$logs/$1.status"
    if [ "$status" -ne 0 ]; then
        failures=$((failures + 1))
        outcome="FAILED with status $status"
        [ "$status" -ne 124 ] || outcome="RAN OUT OF TIME"
    fi
    echo "$1: $outcome, in $seconds s"
    printf '\n## %s: %s, in %s s\n\n~~~\n%s\n~~~\n' "$1" "$outcome" "$seconds" \
        "$(tail -n 150 "$logs/$1")" >>"$report"
}

settings=(BUILD="$build")
if [ -d "$kit" ]; then
    export LD_LIBRARY_PATH=$kit/lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
    mkdir -p "$build" && cp -R "$kit/generated" "$build"
    settings+=(PKG_CONFIG=true BLAS=none IMAGES=none TOKENIZERS=none
        CFLAGS=-O2 CPPFLAGS="-isystem $kit/include"
        FERRY_LIBS="-L$kit/lib -Wl,--as-needed $(cat "$kit/libraries")")
fi
# Containers often have NVIDIA's OpenCL driver, but not the file that names it.
if [ -e /dev/nvidiactl ] && [ -z "${OCL_ICD_VENDORS:-}" ] && ! grep -qrs nvidia /etc/OpenCL/vendors; then
    export OCL_ICD_VENDORS=libnvidia-opencl.so.1
fi

run build 35 make --silent --keep-going "-j$(nproc)" "${settings[@]}" gpu-programs
sed -i '/^  [A-Z]* /d' "$logs/build"
note build
run machine 40 bash -c "uname -sm; grep -m1 'model name' /proc/cpuinfo; echo \$(nproc) cores
    nvidia-smi --query-gpu=name,driver_version --format=csv,noheader 2>/dev/null; $build/ferry devices"
note machine
devices=${GPU_DEVICES:-$(awk '$1 ~ /^(cuda|opencl)$/ && $2 == "GPU" {print $1}' "$logs/machine")}
if [ -z "$devices" ]; then
    why="There is no GPU."
    [ -x "$build/ferry" ] || why="Nothing can run, since the build did not finish."
    echo "$why" | tee -a "$report"
    exit 1
fi

# A line for each test as it ends, so that a part which runs out of time still shows how far it got.
export CK_TAP_LOG_FILE_NAME=- CK_VERBOSITY=silent
checks=()
for device in $devices; do
    run "conform on $device" 55 "$build/ferry" conform "$device" &
    checks+=("conform on $device")
    for part in kernels models jobs imported; do
        GPU_DEVICE=$device GPU_PART=$part run "$part on $device" 55 "$build/gpu_hardware" &
        checks+=("$part on $device")
    done
done
wait
for check in "${checks[@]}"; do
    note "$check"
done

# The quickest figures come first, and each has a run of its own, so that a failure loses no other.
for device in $devices; do
    for model in divnet mlp wide dscnn llama; do
        run "$model alone on $device" 65 timeout "$((limit / 20 + 1))" \
            "$build/ferry" bench "$model" --devices "$device" --strict --seconds 0.5
        note "$model alone on $device"
    done
done

python=${PYTHON:-python3}
# compare NAME PERCENT FLAG...
compare() {
    # shellcheck disable=SC2086 # it is a list of words
    run "$1" "$2" "$python" bench/compare_gpu.py --ferry "$build/ferry" --devices $devices "${@:3}"
    note "$1"
}

skip() {
    printf '\n## Skipped: %s\n' "$1" >>"$report"
    echo "Skipped: $1"
}

if [ -n "${BENCH_FLAGS:-}" ]; then
    # shellcheck disable=SC2086 # likewise
    compare benchmark 100 $BENCH_FLAGS
elif ! command -v "$python" >/dev/null; then
    skip "the link and the comparison with PyTorch, since there is no $python"
else
    compare "the link" 70 --models link
    if "$python" -c 'import torch; assert torch.cuda.is_available()' 2>/dev/null; then
        # torch.compile takes minutes, so it comes last.
        percent=70
        for peer in eager compiled; do
            for models in "divnet mlp dscnn llama wide" resnet18 lora; do
                # shellcheck disable=SC2086 # likewise
                compare "$models beside $peer PyTorch" $((percent += 5)) --peers "$peer" --models $models
            done
        done
    else
        skip "the comparison with PyTorch, since $python has no CUDA build of it"
    fi
fi

echo "Wrote $report in $SECONDS s. Failures: $failures."
printf '\n## In all: %s s, and %s failures\n' "$SECONDS" "$failures" >>"$report"
[ "$failures" -eq 0 ]
