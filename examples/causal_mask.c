/* The causal mask as Transformers builds it: a graph with no inputs, and a write in place.
 * Name devices to build it on them: `./causal_mask simnpu,cpu`. */
#include <ferry/ferry.h>

#include <float.h>
#include <stdio.h>

enum {
    LENGTH = 10
};

int main(int argc, char **argv) {
    ferry_program *program = ferry_program_create(0, NULL);
    ferry_entry *entry = ferry_entry_create(program, "mask");
    ferry_value mask = ferry_full(entry, FERRY_F32, FERRY_SHAPE(LENGTH, LENGTH), -FLT_MAX);
    ferry_value cond = ferry_arange(entry, FERRY_I64, LENGTH);
    ferry_value next = ferry_add(cond, ferry_scalar(cond, 1));
    ferry_masked_fill_(mask, ferry_less(cond, ferry_view(next, FERRY_SHAPE(LENGTH, 1))), 0);
    ferry_output(mask, "mask");

    /* Left to itself, Ferry would compute the mask once while compiling, and launch nothing. */
    ferry_options options = FERRY_OPTIONS(.devices = argc > 1 ? argv[1] : NULL, .no_folding = true);
    ferry_executor *executor = NULL;
    ferry_error error;
    float result[LENGTH][LENGTH];
    ferry_fetch fetch = {"mask", result, sizeof result};
    bool failed = ferry_compile(program, &options, &executor, &error) != FERRY_OK ||
                  ferry_run(executor, "mask", NULL, 0, &fetch, 1, &error) != FERRY_OK;
    if (failed) {
        fprintf(stderr, "%s\n", error.message);
    } else {
        for (int at = 0; at < LENGTH * LENGTH; at++) {
            printf("%12.5g%s", result[at / LENGTH][at % LENGTH], (at + 1) % LENGTH ? "" : "\n");
        }
        const ferry_report *report = ferry_executor_report(executor, "mask");
        for (const ferry_op_report *const *op = report->ops; *op; op++) {
            printf("launch %zu on %s: %s\n", (*op)->region + 1, (*op)->device, (*op)->op);
        }
    }
    ferry_executor_destroy(executor);
    ferry_program_destroy(program);
    return failed;
}
