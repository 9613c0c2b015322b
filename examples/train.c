/* A whole training loop: a two-layer network learns whether a point lies inside a circle.
 * Name devices to train on them: `CUSTOM_DEVICE_BLACK_LIST=adam ./train simnpu,cpu`. */
#include <ferry/ferry.h>

#include <stdio.h>
#include <stdlib.h>

int main(int argc, char **argv) {
    ferry_program *program = ferry_program_create(0, NULL);
    ferry_entry *train = ferry_entry_create(program, "train");
    ferry_value x = ferry_input(train, "x", FERRY_F32, FERRY_SHAPE(64, 2));
    ferry_value y = ferry_input(train, "y", FERRY_I64, FERRY_SHAPE(64));
    ferry_value hidden = ferry_relu(ferry_dense(x, "hidden", 32));
    ferry_value loss = ferry_cross_entropy(ferry_dense(hidden, "output", 2), y);
    ferry_output(loss, "loss");
    ferry_optimizer adam = ferry_optimizer_defaults(FERRY_ADAM, 0.02);
    ferry_minimize(loss, &adam);

    ferry_executor *executor = NULL;
    ferry_error error;
    ferry_options options = FERRY_OPTIONS(.devices = argc > 1 ? argv[1] : NULL);
    ferry_status status = ferry_compile(program, &options, &executor, &error);
    for (int step = 0; step <= 500 && status == FERRY_OK; step++) {
        float points[64][2], value = 0;
        int64_t inside[64];
        for (int row = 0; row < 64; row++) {
            float u = points[row][0] = (float)(rand() % 2001 - 1000) / 1000;
            float v = points[row][1] = (float)(rand() % 2001 - 1000) / 1000;
            inside[row] = u * u + v * v < 0.6F;
        }
        ferry_feed feeds[] = {{"x", points, sizeof points}, {"y", inside, sizeof inside}};
        ferry_fetch fetch = {"loss", &value, sizeof value};
        status = ferry_run(executor, "train", feeds, 2, &fetch, 1, &error);
        if (status == FERRY_OK && step % 100 == 0) {
            printf("step %3d  loss %.4f\n", step, value);
        }
    }
    ferry_executor_destroy(executor);
    ferry_program_destroy(program);
    if (status != FERRY_OK) {
        fprintf(stderr, "%s\n", error.message);
    }
    return status != FERRY_OK;
}
