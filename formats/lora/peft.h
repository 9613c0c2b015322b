/* PEFT's folder: a config in JSON, and the adapters' matrices as safetensors. */
#ifndef FERRY_FORMATS_LORA_PEFT_H
#define FERRY_FORMATS_LORA_PEFT_H

#include "formats/json.h"
#include "formats/safetensors.h"
#include "graph/adapters.h"

#define PEFT_CONFIG "adapter_config.json"
#define PEFT_WEIGHTS "adapter_model.safetensors"
#define PEFT_PREFIX "base_model.model." /* of each tensor's name */
#define PEFT_STAGED ".ferry-new"        /* ends a file's name until both are written */

/* ---- peft_config.c. Attaches adapters to the set's layers, as the config says. ---- */

ferry_status peft_apply_config(const char *path, adapter_set *set, zone *scratch,
                               ferry_error *error);

/* ---- peft_read.c ---- */

/* Start from zero. */
typedef struct peft_folder {
    zone zone;
    source source;
    safetensors file;
    /* What the file has beside the adapters. PEFT saves the model's own weights where it thinks
     * that they may have changed, so the reader must refuse each that is not the model's. */
    VECTOR(const stored_tensor *) others;
} peft_folder;

/* Attaches adapters as the options' folder says, and checks its tensors against them. Close it even
 * after a failure. */
ferry_status peft_open(const ferry_lora *options, adapter_set *set, peft_folder *folder,
                       ferry_error *error);
/* `suffix` is ADAPTER_DOWN or ADAPTER_UP. */
ferry_status peft_read_matrix(peft_folder *folder, const adapter *adapter, const char *suffix,
                              ferry_type type, void *to, ferry_error *error);
ferry_status peft_refuse_other(const peft_folder *folder, const stored_tensor *other,
                               ferry_error *error);
void peft_close(peft_folder *folder);

/* ---- peft_write.c ---- */

typedef struct adapter_values {
    const adapter *adapter;
    ferry_type type;
    const void *down, *up;
} adapter_values;

typedef struct peft_contents {
    const adapter_set *set;
    const adapter_values *values; /* of each layer that has an adapter; at least one */
    size_t count;
    const char *task, *base; /* PEFT's "task_type" and "base_model_name_or_path"; or NULL */
} peft_contents;

/* Whether peft_write could start. It changes nothing. */
ferry_status peft_check_writable(const char *path, zone *scratch, ferry_error *error);
/* Makes the folder if need be, and touches no other file in it. No crash leaves a config beside
 * matrices that are not its own. */
ferry_status peft_write(const char *path, const peft_contents *contents, zone *scratch,
                        ferry_error *error);

/* Whether PEFT takes this item of a list of modules to name the layer. */
bool peft_names_layer(const char *item, const char *layer);

#endif
