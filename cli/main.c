#include "cli/commands.h"
#include "cli/job.h"
#include "cli/results.h"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

/* The library installs no handler, and cannot guard a mapped file that it has no lease on. */
static void report_lost_pages(int number, siginfo_t *facts, void *context) {
    static const char text[] =
        "ferry: a file was cut short, or its disk failed, while it was in use\n";
    (void)context;
    if (facts->si_code == BUS_ADRERR) {
        (void)!write(STDERR_FILENO, text, sizeof text - 1);
        _exit(EXIT_FAILURE);
    }
    (void)raise(number);
}

int main(int count, char **words) {
    static int (*const commands[COMMAND_COUNT])(const arguments *) = {
        [COMMAND_DEVICES] = command_devices, [COMMAND_PLAN] = command_plan,
        [COMMAND_TRAIN] = command_train,     [COMMAND_RUN] = command_run,
        [COMMAND_BENCH] = command_bench,     [COMMAND_CHECK] = command_check,
        [COMMAND_CONFORM] = command_conform};
    /* A limit on file size then fails the write, which is reported like a full disk. */
    (void)signal(SIGXFSZ, SIG_IGN);
    struct sigaction fault = {.sa_sigaction = report_lost_pages,
                              .sa_flags = (int)(SA_SIGINFO | SA_RESETHAND)};
    sigaction(SIGBUS, &fault, NULL);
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
