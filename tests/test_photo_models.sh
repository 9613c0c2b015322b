#!/bin/bash
# How a model with no record of Ferry's has its photos normalised. usage: test_photo_models.sh BUILD
set -euo pipefail
ferry=$(realpath "$1/ferry")
folder=$(mktemp -d)
trap 'rm -rf "$folder"' EXIT
mkdir -p "$folder"/photos/{a,b} "$folder/hub/onnx"
cp tests/onnx/photo_models/* "$folder"
cp tests/data/images/grey.jpg "$folder/photos/a"
cp tests/data/images/alpha.png "$folder/photos/b"
cd "$folder"

fail() {
    echo "test_photo_models: $*" >&2
    exit 1
}

train() {
    "$ferry" train "$1.onnx" --data photos --test-data photos --steps 0 --devices cpu --threads 1 \
        --train '*' --json --output saved.onnx "${@:2}" >output 2>errors
}

says() {
    grep -qaF -- "$2" "$1" || fail "no '$2' in: $(head -c 2000 "$1")"
}

# acts_as MODEL WORDS FLAG...: with no flags it has the loss that these give, and says why.
acts_as() {
    train "$1" --no-preparation "${@:3}" || fail "$*: $(cat errors)"
    local expected
    expected=$(jq .test_loss output)
    train "$1" || fail "$1: $(cat errors)"
    says errors "$2"
    [[ $(jq .test_loss output) == "$expected" ]] || fail "$1 is not prepared as by ${*:3}"
    mv saved.onnx again.onnx
    train again || fail "$1, saved: $(cat errors)"
    [[ $(jq .test_loss output) == "$expected" ]] || fail "$1 was saved with another preparation"
    ! grep -q "images are" errors || fail "$1 was saved with no preparation"
}

# stops MODEL WORDS
stops() {
    ! train "$1" || fail "$1 did not stop"
    says errors "$2"
    train "$1" --mean 0.5 --std 0.5 || fail "$1 stops in spite of the flags: $(cat errors)"
}

if ! train folded && grep -q "built without libjpeg" errors; then
    echo "Skipped: test_photo_models, since this build has no libjpeg and libpng."
    exit 0
fi
imagenet=(--mean "0.485,0.456,0.406" --std "0.229,0.224,0.225")
centred=(--mean 0.5 --std 0.5)

acts_as folded "mostly trained so" "${imagenet[@]}"
acts_as norm_imagenet "first batch norm" "${imagenet[@]}"
acts_as norm_unit "from 0 to 1, because the model's first batch norm"
acts_as norm_bytes "first batch norm" --not-pixels image
acts_as keras_norm "first batch norm" "${centred[@]}"
acts_as keras_rescaling "normalises them itself" --not-pixels image
acts_as inside "normalises them itself"
acts_as quantised "quantised on numbers from -1 to 0.996" "${centred[@]}"
acts_as listed "metadata says so" --mean 0.4,0.5,0.6 --std 0.25
acts_as ranged "metadata says so" "${centred[@]}"
stops norm_centred "the likeliest is --mean 0.5 --std 0.5"
stops folded_bytes "the likeliest is --not-pixels 'image'"
stops keras "TensorFlow's models differ"
stops patches "vision transformers differ"
stops processor "no preprocessor_config.json"
stops blue "takes blue first"

# Files beside the model, as editors and libraries save them.
cp processor.onnx norm_imagenet.onnx inside.onnx hub/onnx
printf '\xef\xbb\xbf{"image_mean": [0.5, 0.5, 0.5],\r\n"image_std": [0.5, 0.5, 0.5], "resample": 3,
    "size": {"shortest_edge": 16}, "crop_size": {"height": 12, "width": 12}}' >hub/preprocessor_config.json
framing=(--resize 16 --interpolation bicubic)
acts_as hub/onnx/processor "hub/preprocessor_config.json says so" "${centred[@]}" "${framing[@]}"
acts_as hub/onnx/inside "normalises them itself" "${framing[@]}"
stops hub/onnx/norm_imagenet "preprocessor_config.json does not fit"
echo '{"do_rescale": false, "do_normalize": false, "image_mean": [0.5]}' >hub/preprocessor_config.json
acts_as hub/onnx/processor "says so" --not-pixels pixel_values
echo '{"image_mean": [0.5], "image_std": ["wide"]}' >hub/preprocessor_config.json
! train hub/onnx/processor || fail "a wrong deviation was taken"
says errors "preprocessor_config.json has a wrong"

echo '{"pretrained_cfg": {"input_size": [3, 224, 224], "crop_pct": 0.75, "interpolation": "bicubic",
    "mean": [0.5, 0.5, 0.5], "std": [0.5, 0.5, 0.5]}}' >config.json
acts_as keras "config.json says so" "${centred[@]}" --resize 15 --interpolation bicubic
echo "// another program's" >config.json
acts_as folded "mostly trained so" "${imagenet[@]}"
echo "test_photo_models: passed"
