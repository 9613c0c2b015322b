/* Trains dense layers with ReLU and Adam in ggml, on a graph that is built and allocated once.
 *
 * usage: ggml_peer FILE THREADS cpu|blas
 *
 * workloads.py writes FILE. It holds, as int64_t, the batch, the number of layers and every width.
 * Then come, as floats, each layer's weight and bias, the input and the one-hot labels. */
#include "base/float_mode.h"
#include "bench/timing.h"

#include <dlfcn.h>
#include <ggml-alloc.h>
#include <ggml-cpu.h>
#include <ggml-opt.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    MAX_LAYERS = 16
};

typedef struct peer {
    ggml_opt_context_t optimizer;
    struct ggml_tensor *logits;
    struct ggml_tensor *input;
} peer;

static void read_bytes(FILE *file, void *bytes, size_t size) {
    require(fread(bytes, 1, size, file) == size, "the model's file is cut short");
}

static struct ggml_context *create_context(size_t size) {
    return ggml_init((struct ggml_init_params){.mem_size = size, .no_alloc = true});
}

/* It is loaded only where it is used, since its library takes much memory. */
static ggml_backend_t open_blas(int threads) {
    void *library = dlopen("libggml-blas.so", RTLD_NOW);
    require(library, "this ggml has no BLAS backend");
    ggml_backend_t (*create)(void) = NULL;
    void (*set_threads)(ggml_backend_t, int) = NULL;
    *(void **)&create = dlsym(library, "ggml_backend_blas_init");
    *(void **)&set_threads = dlsym(library, "ggml_backend_blas_set_n_threads");
    ggml_backend_t backend = create();
    set_threads(backend, threads);
    return backend;
}

static void build_model(peer *peer, FILE *file, ggml_backend_t cpu, struct ggml_context *graph) {
    int64_t batch = 0;
    int64_t layers = 0;
    int64_t widths[MAX_LAYERS + 1] = {0};
    read_bytes(file, &batch, sizeof batch);
    read_bytes(file, &layers, sizeof layers);
    require(layers > 0 && layers <= MAX_LAYERS, "the model has too many layers, or none");
    read_bytes(file, widths, (size_t)(layers + 1) * sizeof *widths);

    struct ggml_context *state = create_context((2 * MAX_LAYERS + 1) * ggml_tensor_overhead());
    struct ggml_tensor *x = peer->input = ggml_new_tensor_2d(state, GGML_TYPE_F32, *widths, batch);
    for (int64_t layer = 0; layer < layers; layer++) {
        struct ggml_tensor *weight =
            ggml_new_tensor_2d(state, GGML_TYPE_F32, widths[layer], widths[layer + 1]);
        struct ggml_tensor *bias = ggml_new_tensor_1d(state, GGML_TYPE_F32, widths[layer + 1]);
        ggml_set_param(weight);
        ggml_set_param(bias);
        x = ggml_add(graph, ggml_mul_mat(graph, weight, layer ? ggml_relu(graph, x) : x), bias);
    }
    peer->logits = x;
    require(ggml_backend_alloc_ctx_tensors(state, cpu), "out of memory");
    for (struct ggml_tensor *tensor = ggml_get_next_tensor(state, peer->input); tensor;
         tensor = ggml_get_next_tensor(state, tensor)) {
        read_bytes(file, tensor->data, ggml_nbytes(tensor));
    }
    read_bytes(file, peer->input->data, ggml_nbytes(peer->input));
}

static double step(void *context) {
    ggml_opt_context_t optimizer = ((peer *)context)->optimizer;
    ggml_opt_alloc(optimizer, true);
    ggml_opt_eval(optimizer, NULL);
    float loss = 0;
    ggml_backend_tensor_get(ggml_opt_loss(optimizer), &loss, 0, sizeof loss);
    return loss;
}

int main(int count, char **words) {
    require(count == 4, "usage: ggml_peer FILE THREADS cpu|blas");
    /* As Ferry does. It comes first, because threads inherit the mode when they start. */
    (void)float_mode_enter();
    int threads = (int)strtol(words[2], NULL, 10);
    ggml_backend_t cpu = ggml_backend_cpu_init();
    ggml_backend_cpu_set_n_threads(cpu, threads);
    struct ggml_threadpool_params pool = ggml_threadpool_params_default(threads);
    ggml_backend_cpu_set_threadpool(cpu, ggml_threadpool_new(&pool));
    bool blas = strcmp(words[3], "blas") == 0;
    ggml_backend_t backends[] = {blas ? open_blas(threads) : cpu, cpu};
    ggml_backend_sched_t scheduler =
        ggml_backend_sched_new(backends, NULL, 1 + blas, GGML_DEFAULT_GRAPH_SIZE, false, true);

    FILE *file = fopen(words[1], "rbe");
    require(file, "cannot open the model's file");
    struct ggml_opt_params settings =
        ggml_opt_default_params(scheduler, GGML_OPT_LOSS_TYPE_CROSS_ENTROPY);
    settings.ctx_compute =
        create_context(GGML_DEFAULT_GRAPH_SIZE * ggml_tensor_overhead() +
                       3 * ggml_graph_overhead_custom(GGML_DEFAULT_GRAPH_SIZE, true));
    peer peer = {0};
    build_model(&peer, file, cpu, settings.ctx_compute);
    settings.inputs = peer.input;
    settings.outputs = peer.logits;
    peer.optimizer = ggml_opt_init(settings);
    struct ggml_tensor *labels = ggml_opt_labels(peer.optimizer);
    read_bytes(file, labels->data, ggml_nbytes(labels));
    (void)fclose(file);

    char facts[128];
    (void)snprintf(facts, sizeof facts, "\"version\": \"%s%s\"", ggml_version(),
                   ggml_cpu_has_avx2() || ggml_cpu_has_neon() ? "" : " (built without AVX2)");
    serve(step, &peer, facts);
    return 0;
}
