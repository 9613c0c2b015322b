#include "cli/commands.h"
#include "cli/job.h"
#include "cli/results.h"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>

int main(int count, char **words) {
    static int (*const commands[COMMAND_COUNT])(const arguments *) = {
        [COMMAND_DEVICES] = command_devices, [COMMAND_PLAN] = command_plan,
        [COMMAND_TRAIN] = command_train,     [COMMAND_RUN] = command_run,
        [COMMAND_BENCH] = command_bench,     [COMMAND_CHECK] = command_check,
        [COMMAND_CONFORM] = command_conform};
    /* A limit on file size then fails the write, which is reported like a full disk. */
    (void)signal(SIGXFSZ, SIG_IGN);
    results_set_apart(count, words);
    arguments arguments;
    int status = EXIT_SUCCESS;
    if (arguments_parse(count, words, &arguments, &status)) {
        ferry_error error;
        ferry_status begun = job_begin(&arguments, &error);
        status = begun == FERRY_OK ? commands[arguments.command](&arguments)
                                   : job_conclude(&arguments, begun, &error);
        job_end(&arguments);
    }
    arguments_release(&arguments);
    if (fflush(results()) != 0 || ferror(results())) {
        (void)fputs("ferry: cannot write to standard output\n", stderr);
        return EXIT_FAILURE;
    }
    return status;
}
