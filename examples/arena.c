/* Compiles a model into memory that the caller supplies. */
#include <ferry/ferry.h>

#include <stdio.h>

static _Alignas(64) char arena[64 * 1024];

int main(void) {
    ferry_program *program = ferry_program_create(0, NULL);
    ferry_entry *entry = ferry_entry_create(program, "infer");
    ferry_value x = ferry_input(entry, "x", FERRY_F32, FERRY_SHAPE(1, 64));
    ferry_output(ferry_dense(x, "layer", 10), "y");

    ferry_options options =
        FERRY_OPTIONS(.devices = "cpu", .threads = 1, .arena = arena, .arena_size = sizeof arena);
    ferry_executor *executor = NULL;
    ferry_error error;
    size_t size = 0, alignment = 0;
    bool failed = ferry_measure(program, &options, &size, &alignment, &error) != FERRY_OK ||
                  ferry_compile(program, &options, &executor, &error) != FERRY_OK;
    if (failed) {
        puts(error.message);
    } else {
        printf("it needs %zu bytes, aligned to %zu\n", size, alignment);
    }
    ferry_executor_destroy(executor);
    ferry_program_destroy(program);
    return failed;
}
