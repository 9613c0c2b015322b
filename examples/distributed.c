/* A training loop of its own on several ranks: `mpirun -n 2 ./distributed`. They fit a line to 64
 * points, and get the losses of one process. */
#include <ferry/ferry.h>

#include <stdio.h>

enum {
    BATCH = 64
};

static ferry_status compile(ferry_ranks *ranks, int rows, ferry_executor **executor,
                            ferry_error *error) {
    ferry_program *program = ferry_program_create(0, NULL);
    ferry_entry *entry = ferry_entry_create(program, "train");
    ferry_distribute(entry, ranks, rows, BATCH);
    ferry_value x = ferry_input(entry, "x", FERRY_F32, FERRY_SHAPE(rows, 1));
    ferry_value y = ferry_input(entry, "y", FERRY_F32, FERRY_SHAPE(rows, 1));
    ferry_value loss = ferry_mse(ferry_dense(x, "line", 1), y);
    ferry_optimizer optimizer = ferry_optimizer_defaults(FERRY_SGD, 0.5);
    ferry_output(ferry_all_reduce(loss, "loss"), "loss");
    ferry_minimize(loss, &optimizer);
    ferry_status status = ferry_compile(program, NULL, executor, error);
    ferry_program_destroy(program);
    return status;
}

static ferry_status train(ferry_ranks *ranks, ferry_error *error) {
    float x[BATCH], y[BATCH];
    int rows = 0;
    for (int row = ferry_ranks_index(ranks); row < BATCH; row += ferry_ranks_count(ranks)) {
        x[rows] = (float)row / BATCH;
        y[rows] = 3 * x[rows] - 1;
        rows++;
    }
    ferry_executor *executor = NULL;
    ferry_status status = compile(ranks, rows, &executor, error);
    for (int step = 0; step <= 40 && status == FERRY_OK; step++) {
        float loss = 0;
        size_t size = (size_t)rows * sizeof(float);
        ferry_feed feeds[] = {{"x", x, size}, {"y", y, size}};
        ferry_fetch fetch = {"loss", &loss, sizeof loss};
        status = ferry_run(executor, "train", feeds, 2, &fetch, 1, error);
        if (status == FERRY_OK && step % 10 == 0 && ferry_ranks_index(ranks) == 0) {
            printf("step %2d  loss %.4f\n", step, loss);
        }
    }
    ferry_executor_destroy(executor);
    return status;
}

int main(void) {
    ferry_ranks *ranks = NULL;
    ferry_error error;
    ferry_status status = ferry_ranks_join(NULL, &ranks, &error);
    if (status == FERRY_OK) {
        status = ferry_ranks_agree(ranks, train(ranks, &error), &error);
    }
    if (status != FERRY_OK && ferry_ranks_index(ranks) == 0) {
        fprintf(stderr, "%s\n", error.message);
    }
    ferry_ranks_leave(ranks);
    return status != FERRY_OK;
}
