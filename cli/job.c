#include "cli/job.h"

#include "cli/output.h"

#include <stdlib.h>
#include <string.h>

static void warn_of_copies(void) {
    const char *rank = getenv("OMPI_COMM_WORLD_RANK");
    if (rank && strcmp(rank, "1") == 0) {
        print_message(stderr, "ferry: warning: ",
                      "without --distributed, each process of mpirun trains on its own");
    }
}

ferry_status job_begin(arguments *arguments, ferry_error *error) {
    if (arguments->distributed) {
        PASS_UP(ferry_ranks_join(&printing_hooks, &arguments->ranks, error));
        if (arguments->rank_timeout != NOT_GIVEN) {
            PASS_UP(ferry_ranks_set_timeout(arguments->ranks, arguments->rank_timeout, error));
        }
    } else if (arguments->command == COMMAND_TRAIN) {
        warn_of_copies();
    }
    return arguments->assign ? ferry_assignment_load(arguments->assign, job_hooks(arguments),
                                                     &arguments->assignment, error)
                             : FERRY_OK;
}

void job_end(arguments *arguments) {
    ferry_assignment_destroy(arguments->assignment);
    /* Once one rank has exited with a failure, mpirun kills the rest. */
    (void)fflush(results());
    ferry_ranks_leave(arguments->ranks);
}

const ferry_hooks *job_hooks(const arguments *arguments) {
    return is_leader(arguments) ? &printing_hooks : NULL;
}

int job_conclude(const arguments *arguments, ferry_status status, ferry_error *error) {
    status = ferry_ranks_agree(arguments->ranks, status, error);
    return is_leader(arguments) ? conclude(status, error) : exit_status(status);
}
