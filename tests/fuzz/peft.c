/* PEFT's config. What is read must be written so that it reads back the same. */
#include "formats/lora/peft.h"
#include "formats/folder.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size);

static const char *const layers[] = {"model.layers.0.self_attn.q_proj",
                                     "model.layers.0.mlp.up_proj",
                                     "model.layers.1.self_attn.q_proj",
                                     "model.layers.1.self_attn.v_proj",
                                     "up_proj",
                                     "lm_head"};

static bool read_config(const char *path, zone *zone, adapter_set *set) {
    *set = (adapter_set){.zone = zone};
    for (size_t at = 0; at < COUNT_OF(layers); at++) {
        (void)adapters_list_layer(set, layers[at], 1, 1);
    }
    ferry_error error = {FERRY_OK, ""};
    if (peft_apply_config(path, set, zone, &error) != FERRY_OK && !*error.message) {
        abort();
    }
    return !*error.message;
}

static bool reads_back(const char *folder, const adapter_set *set, zone *zone) {
    static const float zeros[4096];
    adapter_values values[COUNT_OF(layers)];
    peft_contents contents = {set, values, .count = 0};
    for (size_t at = 0; at < COUNT_OF(layers); at++) {
        if (set->layers.items[at].rank) {
            values[contents.count++] =
                (adapter_values){&set->layers.items[at], FERRY_F32, zeros, zeros};
        }
    }
    adapter_set again;
    bool same = peft_write(folder, &contents, zone, NULL) == FERRY_OK &&
                read_config(path_join(zone, folder, PEFT_CONFIG), zone, &again) &&
                again.dropout == set->dropout;
    for (size_t at = 0; same && at < COUNT_OF(layers); at++) {
        same = again.layers.items[at].rank == set->layers.items[at].rank &&
               again.layers.items[at].scale == set->layers.items[at].scale;
    }
    return same;
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size) {
    zone zone = {0};
    char folder[] = "/tmp/ferry-fuzz-XXXXXX";
    const char *path = mkdtemp(folder) ? path_join(&zone, folder, PEFT_CONFIG) : NULL;
    FILE *file = path ? fopen(path, "wxe") : NULL;
    adapter_set set;
    if (!file || fwrite(bytes, 1, size, file) != size || fclose(file) != 0 ||
        (read_config(path, &zone, &set) && !reads_back(folder, &set, &zone))) {
        abort();
    }
    (void)unlink(path);
    (void)unlink(path_join(&zone, folder, PEFT_WEIGHTS));
    (void)rmdir(folder);
    zone_release(&zone);
    return 0;
}
