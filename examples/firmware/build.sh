#!/bin/sh
# Links two models into FOLDER/virt.elf and FOLDER/raspi3b.elf.
# Usage: build.sh digits.tflite FOLDER        (examples/digits/train.py writes the model)
set -eu
digits=${1:?give the path of digits.tflite} out=${2:?give a folder for the images}
here=$(dirname "$0")
runtime=$here/../../runtime_c/baremetal

mkdir -p "$out"
python "$here/strokes.py" "$out/strokes.onnx"
edgec compile "$digits" --target cortex-a53 --name digits -o "$out"
edgec compile "$out/strokes.onnx" --target cortex-a53 --name strokes -o "$out"

for board in virt raspi3b; do
    aarch64-linux-gnu-gcc -O2 -Wall -Wextra -Werror -mcpu=cortex-a53 -ffreestanding -nostdlib -static \
        -Wl,--build-id=none,--no-warn-rwx-segments -T "$runtime/$board.ld" -T "$runtime/sections.ld" \
        -I "$runtime" -I "$out" "$runtime/start.S" "$here/main.c" "$out/libdigits.a" "$out/libstrokes.a" \
        -o "$out/$board.elf"
done
