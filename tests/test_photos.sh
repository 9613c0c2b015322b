#!/bin/sh
# From a folder of photos, an array or a table to a model that `ferry run` uses as it was trained.
# usage: test_photos.sh BUILD
set -eu
ferry=$(realpath "$1/ferry")
images=$(realpath tests/data/images)
data=$(realpath tests/data/photos)
folder=$(mktemp -d)
trap 'rm -rf "$folder"' EXIT
cd "$folder"

fail() {
    echo "test_photos: $*" >&2
    exit 1
}

run() {
    "$ferry" "$@" --devices cpu >output 2>errors || fail "$* failed: $(cat errors)"
}

# says FILE WORDS
says() {
    grep -qaF -- "$2" "$1" || fail "no '$2' in: $(head -c 2000 "$1")"
}

# refused STATUS WORDS ARGUMENT...
refused() {
    expected=$1 words=$2 status=0
    shift 2
    "$ferry" "$@" --devices cpu >output 2>errors || status=$?
    [ "$status" = "$expected" ] || fail "status $status, not $expected: $(cat errors)"
    says errors "$words"
}

# Each value that a key has in the JSON of the last run, on a line of its own.
values() {
    grep -o "\"$1\": *[^,}]*" output | sed 's/^[^:]*: *//; s/"//g'
}

# near A B
near() {
    awk -v a="$1" -v b="$2" 'BEGIN { exit !(a != "" && a - b < 1e-4 && b - a < 1e-4) }' ||
        fail "$1 is not $2"
}

# agrees LABELS MODEL ARGUMENT...: after a training with two classes, whose test data are these
# inputs. Running the model must give the accuracy and the loss that the training reported.
agrees() {
    labels=$1
    shift
    run run "$@" --json
    values probability >chances
    values class | paste - chances "$labels" | awk '
        { right += $1 == $3; loss -= log($1 == $3 ? $2 : 1 - $2) }
        END { print right / NR, loss / NR }' >scores
    read -r got_accuracy got_loss <scores
    near "$got_accuracy" "$accuracy"
    near "$got_loss" "$loss"
}

train() {
    run train "$@" --json
    accuracy=$(values accuracy | head -n 1) loss=$(values test_loss)
}

# ---- Arrays and tables, which need no decoders ----

awk 'BEGIN { for (row = 0; row < 30; row++) print row % 3 ? "dog" : "cat" }' >words.csv
set -- --data "$data/bilinear.npy" --labels words.csv --test-data "$data/bilinear.npy" \
    --test-labels words.csv
train "$data/fixed.onnx" "$@" --classes 2 --layout nhwc --mean 0.5,0.4,0.3 --std 0.2 --epochs 20 \
    --lr 0.05 --output arrays.onnx
agrees words.csv arrays.onnx --input "$data/bilinear.npy"
says arrays.onnx '"layout": "nhwc", "bytes": true, "pixels": true, "mean": [0.5, 0.4, 0.3]'
says arrays.onnx kept
first=$loss
train arrays.onnx "$@" --steps 0 --output again.onnx
near "$loss" "$first"
cmp arrays.onnx again.onnx || fail "training for no steps changed the file"
refused 1 "set the layout to nhwc" train arrays.onnx "$@" --no-preparation
run train arrays.onnx "$@" --std 0.5 --steps 0 --output other.onnx
says other.onnx '"mean": [0.5, 0.4, 0.3], "std": [0.5, 0.5, 0.5]'

# table BACKWARDS SCALE [SHIFT]: the same 30 rows of 432 pixels, with headings. Column 0 is the label.
table() {
    awk -v backwards="$1" -v scale="$2" -v shift="${3:-0}" 'BEGIN {
        for (row = -1; row < 30; row++) {
            line = row < 0 ? "label" : row % 3 ? "dog" : "cat"
            for (at = 0; at < 432; at++) {
                column = backwards ? 431 - at : at
                level = (row * 37 + column * column) % 256
                line = line "," (row < 0 ? "p" column : level * scale + shift)
            }
            print line
        }
    }'
}
table 0 1 >table.csv
table 1 1 >backwards.csv
train "$data/fixed.onnx" --data table.csv --test-data table.csv --label-column label --classes 2 \
    --pixels image --mean 0.5 --epochs 5 --output table.onnx
agrees words.csv table.onnx --input backwards.csv
refused 1 "another order" train table.onnx --data backwards.csv --label-column label

# Real numbers for a model of pixels may be those pixels, or from 0 to 1, or normalised already.
run train arrays.onnx "$@" --mean 0.5 --std 0.5 --steps 0 --output halves.onnx
train halves.onnx --data table.csv --test-data table.csv --label-column label --steps 0 \
    --output columns.onnx
table 0 0.00392156863 >unit.csv
table 0 0.00784313725 -1 >ready.csv
agrees words.csv columns.onnx --input table.csv
agrees words.csv columns.onnx --input unit.csv
agrees words.csv columns.onnx --input ready.csv
says errors "taken as normalised already"

refused 2 "needs --output-dir" run "$data/fixed.onnx" --input "$data/bilinear.npy" --layout nhwc
refused 2 "needs a folder of images" train arrays.onnx "$@" --augment flip
LC_ALL=C sed 's/"nhwc"/"nhcw"/' arrays.onnx >damaged.onnx
refused 1 "wrong value for layout" run damaged.onnx --input "$data/bilinear.npy"

# ---- Photos ----

if ! "$ferry" run arrays.onnx --input "$images/grey.jpg" >output 2>errors; then
    says errors "built without libjpeg"
    echo "Skipped: the rest of test_photos, since this build has no libjpeg and libpng."
    exit 0
fi

mkdir -p photos/plain photos/turned few/turned
cp "$images"/* photos/plain
mv photos/plain/turned_* photos/turned
cp photos/turned/* few/turned
(cd photos && find . -type f | LC_ALL=C sort | cut -d/ -f2) >classes

train "$data/fixed.onnx" --data photos --test-data photos --validation 0.2 --train 'head.*' \
    --epochs 5 --batch 7 --lr 0.05 --output plain.onnx
says errors "images are scaled from 0 to 1, because"
agrees classes plain.onnx --input photos

set -- --image-size 10x12 --resize 15 --interpolation bicubic --mean 0.5,0.4,0.3 --std 0.25
train "$data/open.onnx" --data photos/ --test-data photos "$@" --epochs 9 --lr 0.03 --output tuned.onnx
agrees classes tuned.onnx --input photos --output-dir out
says out/0.npy "(30, 2)"
first=$loss
train tuned.onnx --data photos --test-data photos --steps 0 --output again.onnx
near "$loss" "$first"
[ ! -s errors ] || ! grep -q warning errors || fail "$(cat errors)"
cmp tuned.onnx again.onnx || fail "training for no steps changed the file"

# A photo gives what torchvision's pixels of it give.
run run tuned.onnx --input "$data/bicubic.npy" --json
first=$(values probability | head -n 1)
run run tuned.onnx --input "$images/alpha.png" "$images/cmyk.jpg" --json
near "$(values probability | head -n 1)" "$first"
run run tuned.onnx --input /dev/stdin <"$images/alpha.png"
grep -qE '^/dev/stdin  (plain|turned)  [0-9.]+%$' output || fail "it printed: $(cat output)"

train tuned.onnx --data photos --test-data few --steps 0
first=$accuracy
run run tuned.onnx --input few
near "$(awk '{ right += $2 == "turned" } END { print right / NR }' output)" "$first"

mv photos/plain photos/upright
run train tuned.onnx --data photos --steps 1 --output renamed.onnx
says errors "starts afresh, for the 2 classes"
says renamed.onnx '["turned", "upright"]'
run train mlp --data photos --image-size 28 --steps 1
run train resnet --data photos --steps 1 --batch 2

set -- train tuned.onnx --data photos --augment flip,crop --batch 8 --validation 0.2 --threads 2
run "$@" --steps 8 --checkpoint whole --output whole.onnx
run "$@" --steps 4 --checkpoint parts
run "$@" --steps 8 --checkpoint parts --resume --output parts.onnx
cmp whole.onnx parts.onnx || fail "a resume changed the flips or the crops"
refused 1 "flipped, cropped" train tuned.onnx --data photos --batch 8 --validation 0.2 \
    --checkpoint parts --resume
refused 1 "its data is" "$@" --checkpoint parts --resume --resize 16
cp "$images/grey.jpg" photos/turned/turned_1.jpg
refused 1 "its data is" "$@" --checkpoint parts --resume

# A model that was trained on real numbers takes a photo at their scale, if they show one.
for name in unit table ready; do
    scale=1
    [ "$name" = unit ] || scale=255
    run train "$data/fixed.onnx" --data "$name.csv" --label-column label --classes 2 --steps 0 \
        --mean 0 --std "$scale" --output "$name.onnx"
done
run run unit.onnx --input "$images/grey.jpg" --json
first=$(values probability)
run run table.onnx --input "$images/grey.jpg" --json
near "$(values probability)" "$first"
refused 1 "normalised beforehand" run ready.onnx --input "$images/grey.jpg"

refused 2 "give --image-size" train "$data/open.onnx" --data photos
refused 2 "the crop must fit" train "$data/fixed.onnx" --data photos --resize 11
refused 1 "gives images of the shape [9, 9, 3]" train "$data/fixed.onnx" --data photos --image-size 9
refused 1 "only the class 'turned'" train "$data/fixed.onnx" --data few
refused 1 "a subfolder of images for each class" train "$data/fixed.onnx" --data few/turned
head -c 700 "$images/baseline.JPG" >photos/turned/cut.jpg
refused 1 "photos/turned/cut.jpg" train "$data/fixed.onnx" --data photos --output never.onnx
[ ! -e never.onnx ] || fail "a refused run left its output"
echo "test_photos: passed"
