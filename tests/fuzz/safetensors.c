#include "formats/safetensors.h"

#include <stdlib.h>

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size) {
    source source = source_in_memory("fuzz", bytes, size);
    zone zone = {0};
    safetensors file = {0};
    if (safetensors_read(&source, &zone, &file, NULL) == FERRY_OK) {
        (void)safetensors_verify(&source, &file, false, NULL);
        for (size_t index = 0; index < file.tensors.count; index++) {
            const stored_tensor *tensor = &file.tensors.items[index];
            if (safetensors_find(&file, tensor->name) != tensor || tensor->offset > size ||
                tensor->size > size - tensor->offset) {
                abort();
            }
        }
    }
    zone_release(&zone);
    return 0;
}
