/* A built-in model on the CPU, with its batch and its number of blocks multiplied.
 *
 * usage: scaled MODEL THREADS BATCH_FACTOR DEPTH_FACTOR */
#include "bench/timing.h"
#include "models/models.h"

#include <stdio.h>
#include <stdlib.h>

static double step(void *trainer) {
    ferry_error error;
    require(ferry_trainer_step(trainer, &error) == FERRY_OK, error.message);
    return ferry_trainer_progress(trainer)->loss;
}

int main(int count, char **words) {
    const builtin *builtin = count == 5 ? builtin_find(words[1]) : NULL;
    if (!builtin) {
        (void)fputs("usage: scaled MODEL THREADS BATCH_FACTOR DEPTH_FACTOR\n", stderr);
        return 2;
    }
    model_sizes sizes = builtin->sizes;
    sizes.blocks *= strtol(words[4], NULL, 10);
    sized_model sized;
    builtin_size(builtin, sizes, &sized);
    ferry_optimizer optimizer = ferry_optimizer_defaults(builtin->optimizer, 1e-4);
    ferry_training training =
        FERRY_TRAINING(.model = &sized.model, .optimizer = &optimizer, .repeat_batch = true,
                       .batch = builtin->batch * strtol(words[3], NULL, 10));
    ferry_options options = FERRY_OPTIONS(.devices = "cpu", .threads = strtoul(words[2], NULL, 10));
    ferry_trainer *trainer = NULL;
    ferry_error error;
    require(ferry_trainer_create(&training, &options, NULL, &trainer, &error) == FERRY_OK,
            error.message);

    const ferry_memory_report *memory = ferry_trainer_progress(trainer)->report->memories[0];
    char facts[64];
    (void)snprintf(facts, sizeof facts, "\"planned\": %zu",
                   memory->state_size + memory->activation_size);
    serve(step, trainer, facts);
    ferry_trainer_destroy(trainer);
    return 0;
}
