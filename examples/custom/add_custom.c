/* add_custom(x, y) = x + y as a plugin, with a CPU twin, a gradient and tiled kernels. It needs
 * plugin.h alone: cc -shared -fPIC -Iinclude add_custom.c -o add_custom.so */
#include <ferry/plugin.h>

#define COUNT(array) (sizeof(array) / sizeof *(array))

/* ---- What the op means ---- */

static bool compute(const ferry_custom_call *call) {
    const float *x = call->inputs[0], *y = call->inputs[1];
    float *z = call->outputs[0];
    for (int64_t at = 0, count = ferry_shape_count(&call->node->outputs[0].shape); at < count;
         at++) {
        z[at] = x[at] + y[at];
    }
    return true;
}

static void gradient(const ferry_backward *backward) {
    backward->input_gradients[0] = backward->input_gradients[1] = backward->output_gradients[0];
}

/* ---- Tiling, on the host. It is all that knows the shape. ---- */

enum {
    TILE = 64 /* elements that a core, or a block of threads, takes at a time */
};

/* The words of the tiling data. */
enum {
    TOTAL,
    PER_BLOCK
};

/* Each block gets as many whole tiles. The last may get fewer, and ends with the tail. */
static ferry_status tile(const ferry_node *node, ferry_tiling *tiling, ferry_error *why) {
    (void)why;
    uint64_t total = (uint64_t)ferry_shape_count(&node->outputs[0].shape);
    uint64_t tiles = (total + TILE - 1) / TILE;
    uint64_t per_block = (tiles + tiling->core_count - 1) / tiling->core_count * TILE;
    tiling->data[TOTAL] = total;
    tiling->data[PER_BLOCK] = per_block;
    tiling->block_count = total ? (size_t)((total + per_block - 1) / per_block) : 0;
    tiling->block_size = TILE;
    return FERRY_OK;
}

/* ---- On simnpu: copy a tile in, add at the full width, and copy out what is real ---- */

static bool run_block(const ferry_custom_call *call) {
    const uint64_t *data = call->tiling->data;
    uint64_t first = call->block * data[PER_BLOCK];
    uint64_t end = first + data[PER_BLOCK] < data[TOTAL] ? first + data[PER_BLOCK] : data[TOTAL];
    for (uint64_t at = first; at < end; at += TILE) {
        size_t size = (size_t)(end - at < TILE ? end - at : TILE) * sizeof(float);
        float x[TILE] = {0}, y[TILE] = {0};
        memcpy(x, (const float *)call->inputs[0] + at, size);
        memcpy(y, (const float *)call->inputs[1] + at, size);
        for (int lane = 0; lane < TILE; lane++) {
            x[lane] += y[lane];
        }
        memcpy((float *)call->outputs[0] + at, x, size);
    }
    return true;
}

static const ferry_custom_kernel on_simnpu = {
    .struct_size = sizeof on_simnpu, .device = "simnpu", .tile = tile, .run = run_block};

/* ---- On a GPU: a thread for each lane of a tile. The text is both OpenCL C and CUDA. ----
 * It is tested on OpenCL, and has not run on an NVIDIA GPU. */

static const char source[] =
    "CUSTOM_KERNEL {\n"
    "    BIND(const float, x);\n"
    "    BIND(const float, y);\n"
    "    BIND(float, z);\n"
    "    u64 total = tiling.data[0], per_block = tiling.data[1];\n"
    "    u64 first = GROUP_INDEX * per_block;\n"
    "    u64 end = first + per_block < total ? first + per_block : total;\n"
    "    for (u64 at = first + LOCAL_INDEX; at < end; at += GROUP) {\n"
    "        z[at] = x[at] + y[at];\n"
    "    }\n"
    "}\n";

/* A GPU's core hides the wait for memory by holding many blocks. */
static ferry_status tile_for_gpu(const ferry_node *node, ferry_tiling *tiling, ferry_error *why) {
    tiling->core_count *= 16;
    return tile(node, tiling, why);
}

static const ferry_custom_kernel on_opencl = {
    .struct_size = sizeof on_opencl, .device = "opencl", .tile = tile_for_gpu, .code = source};
static const ferry_custom_kernel on_cuda = {
    .struct_size = sizeof on_cuda, .device = "cuda", .tile = tile_for_gpu, .code = source};

/* ---- The plugin ---- */

static const ferry_custom_input inputs[] = {{"x", FERRY_TYPE_BIT(FERRY_F32)},
                                            {"y", FERRY_TYPE_BIT(FERRY_F32)}};
static const ferry_custom_output outputs[] = {{"z", .overwrites = "x"}};
static const ferry_custom_kernel *const kernels[] = {&on_simnpu, &on_opencl, &on_cuda};
static const char *const cases[] = {"add_custom [8,2048] [8,2048]", "add_custom [7,333] [7,333]",
                                    "add_custom [65] [65]", "add_custom [] []",
                                    "add_custom [0,3] [0,3]"};

static const ferry_custom_op add_custom = {
    .struct_size = sizeof add_custom,
    .name = "add_custom",
    .onnx_name = "com.example.AddCustom",
    .inputs = inputs,
    .input_count = COUNT(inputs),
    .outputs = outputs,
    .output_count = COUNT(outputs),
    .compute = compute,
    .gradient = gradient,
    .kernels = kernels,
    .kernel_count = COUNT(kernels),
    .cases = cases,
    .case_count = COUNT(cases),
    .row_input_count = COUNT(inputs),
};

const ferry_plugin *ferry_plugin_entry(void) {
    static const ferry_custom_op *const ops[] = {&add_custom};
    static const ferry_plugin plugin = {.struct_size = sizeof plugin,
                                        .abi_version = FERRY_ABI_VERSION,
                                        .ops = ops,
                                        .op_count = COUNT(ops)};
    return &plugin;
}
