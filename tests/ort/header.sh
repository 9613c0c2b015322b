#!/bin/sh
# Checks the plugin's list of ONNX Runtime's functions against the makers' header.
# usage: header.sh FOLDER_OF_THE_HEADER
set -eu
${CC:-cc} -std=gnu11 -fsyntax-only -I. -Iinclude -isystem "$1" -x c - <<'END'
#include <ferry/plugin.h>
#include <onnxruntime_c_api.h>
#include <stddef.h>
#include "devices/ort/functions.h"

#define CHECK(slot, result, name, parameters)                                                  \
    _Static_assert(offsetof(OrtApi, name) == slot * sizeof(void *), "the slot of " #name);     \
    _Static_assert(__builtin_types_compatible_p(__typeof__(((OrtApi *)0)->name),               \
                                                result(*) parameters), "the type of " #name);
ORT_FUNCTIONS(CHECK)
ORT_PLUGIN_FUNCTIONS(CHECK)
_Static_assert(OrtHardwareDeviceType_CPU == (int)FERRY_KIND_CPU &&
               OrtHardwareDeviceType_GPU == (int)FERRY_KIND_GPU &&
               OrtHardwareDeviceType_NPU == (int)FERRY_KIND_NPU, "the kinds of device");
END
echo "ort: the list of functions agrees with the header"
