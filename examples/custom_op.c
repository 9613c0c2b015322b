/* A custom op in a training loop: add_custom, from custom/add_custom.c, is the skip connection of a
 * network that learns u * v. Its 37 x 19 elements are no multiple of the kernel's tile.
 *
 *     build/examples/custom_op build/examples/add_custom.so simnpu,cpu */
#include <ferry/ferry.h>

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    ROWS = 37,
    WIDTH = 19
};

static ferry_value add_custom(ferry_value x, ferry_value y) {
    ferry_value z;
    ferry_apply(x.entry, "add_custom", (ferry_value[]){x, y}, 2, NULL, 0, &z, 1);
    return z;
}

static void build(ferry_program *program) {
    ferry_entry *train = ferry_entry_create(program, "train");
    ferry_value x = ferry_input(train, "x", FERRY_F32, FERRY_SHAPE(ROWS, 2));
    ferry_value y = ferry_input(train, "y", FERRY_F32, FERRY_SHAPE(ROWS, 1));
    ferry_value hidden = ferry_relu(ferry_dense(x, "first", WIDTH));
    hidden = add_custom(hidden, ferry_relu(ferry_dense(hidden, "second", WIDTH)));
    ferry_value loss = ferry_mse(ferry_dense(hidden, "output", 1), y);
    ferry_output(loss, "loss");
    ferry_optimizer adam = ferry_optimizer_defaults(FERRY_ADAM, 0.01);
    ferry_minimize(loss, &adam);
}

static ferry_status train(ferry_executor *executor, ferry_error *error) {
    for (const ferry_op_report *const *op = ferry_executor_report(executor, "train")->ops; *op;
         op++) {
        if (strcmp((*op)->op, "add_custom") == 0) {
            printf("add_custom runs on %s: %s\n", (*op)->device, (*op)->reason);
        }
    }
    ferry_status status = FERRY_OK;
    for (int step = 0; step <= 300 && status == FERRY_OK; step++) {
        float points[ROWS][2], products[ROWS], loss = 0;
        for (int row = 0; row < ROWS; row++) {
            points[row][0] = (float)(rand() % 2001 - 1000) / 1000;
            points[row][1] = (float)(rand() % 2001 - 1000) / 1000;
            products[row] = points[row][0] * points[row][1];
        }
        ferry_feed feeds[] = {{"x", points, sizeof points}, {"y", products, sizeof products}};
        ferry_fetch fetch = {"loss", &loss, sizeof loss};
        status = ferry_run(executor, "train", feeds, 2, &fetch, 1, error);
        if (status == FERRY_OK && step % 100 == 0) {
            printf("step %3d  loss %.6f\n", step, loss);
        }
    }
    return status;
}

int main(int argc, char **argv) {
    if (argc < 2) {
        fprintf(stderr, "usage: %s PLUGIN [DEVICES]\n", argv[0]);
        return 2;
    }
    ferry_program *program = ferry_program_create(0, NULL);
    ferry_register_plugin(program, argv[1]);
    build(program);

    ferry_executor *executor = NULL;
    ferry_error error;
    ferry_options options = FERRY_OPTIONS(.devices = argc > 2 ? argv[2] : NULL);
    bool done = ferry_compile(program, &options, &executor, &error) == FERRY_OK &&
                train(executor, &error) == FERRY_OK;
    ferry_executor_destroy(executor);
    ferry_program_destroy(program);
    if (!done) {
        fprintf(stderr, "%s\n", error.message);
    }
    return !done;
}
