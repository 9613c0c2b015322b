/* How simnpu computes: with the CPU's own kernels or a custom op's, and wrongly where it is told
 * to. */
#ifndef FERRY_DEVICES_SIMNPU_CODE_H
#define FERRY_DEVICES_SIMNPU_CODE_H

#include "devices/simnpu/settings.h"

typedef struct code {
    const ferry_host *host;
    const ferry_region *region;
    /* One for the region or, if it has a wrong or a custom op, one for each node. */
    struct stage *stages;
    size_t stage_count;
    size_t *offsets; /* with several stages: of each inner buffer, in the workspace */
    size_t scratch_offset, workspace_size;
} code;

/* A custom op's kernel for simnpu, and how it cuts the node's work. NULL if none takes it. */
const ferry_custom_kernel *code_tile(const ferry_node *node, ferry_tiling *tiling,
                                     ferry_error *why);
/* Its arrays are made in `zone`. Release it even after a failure. */
ferry_status code_prepare(code *code, const ferry_host *host, const settings *settings,
                          const ferry_region *region, zone *zone, ferry_error *error);
/* `buffers` holds a pointer for each binding, and has room for each buffer. */
ferry_status code_run(const code *code, void **buffers, char *workspace, ferry_error *error);
void code_release(const code *code);

#endif
