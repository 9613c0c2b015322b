/* Running a suite in child processes. The parent never loads the plugin. */
#include "diagnostics/conform/suite.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <math.h>
#include <poll.h>
#include <signal.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>
#include <uv.h>

_Static_assert(sizeof(notice) <= PIPE_BUF, "a notice must cross a pipe in one piece");

static bool is_failure(const notice *notice) {
    return notice->kind == NOTICE_ENDED && notice->outcome.status != FERRY_OK &&
           notice->outcome.status != CASE_SKIPPED;
}

/* ---- The child ---- */

/* A failed case may have left anything behind, so the next one gets a new process. */
static void send_notice(void *context, const notice *notice) {
    ssize_t sent = 0;
    do {
        sent = write(*(const int *)context, notice, sizeof *notice);
    } while (sent < 0 && errno == EINTR);
    if (sent < 0 || is_failure(notice) || notice->kind == NOTICE_FINISHED) {
        _exit(0);
    }
}

static void be_child(suite *suite, int channel) {
    (void)prctl(PR_SET_PDEATHSIG, SIGKILL);
    (void)setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
    /* What a plugin prints must not mix with the caller's results. */
    (void)dup2(STDERR_FILENO, STDOUT_FILENO);
    suite->tell = send_notice;
    suite->context = &channel;
    notice last = {.kind = NOTICE_FINISHED};
    last.outcome.status = suite_run(suite, &last.outcome);
    send_notice(&channel, &last);
}

/* ---- The parent ---- */

typedef enum child_status {
    REPORTED,
    HUNG,
    GONE
} child_status;

static child_status read_notice(int channel, double timeout, notice *notice) {
    double deadline = (double)uv_hrtime() / 1e6 + timeout * 1e3;
    for (;;) {
        double left = ceil(deadline - (double)uv_hrtime() / 1e6);
        int ready =
            poll(&(struct pollfd){channel, POLLIN, 0}, 1, (int)fmax(0, fmin(left, INT_MAX)));
        struct notice next;
        ssize_t size = ready > 0 ? read(channel, &next, sizeof next) : -1;
        if (size == (ssize_t)sizeof next) {
            *notice = next;
            notice->subject[sizeof notice->subject - 1] = notice->name[sizeof notice->name - 1] =
                notice->outcome.message[sizeof notice->outcome.message - 1] = '\0';
            return REPORTED;
        }
        if (ready == 0 || size >= 0 || errno != EINTR) {
            return ready == 0 ? HUNG : GONE;
        }
    }
}

/* Ends the child if it has not ended, and says how it went. */
static void reap(pid_t child, child_status child_status, double timeout, ferry_error *end) {
    int status = 0;
    (void)kill(child, SIGKILL);
    while (waitpid(child, &status, 0) < 0 && errno == EINTR) {
    }
    if (child_status == HUNG) {
        error_format(end, FERRY_ERROR_DEVICE, "it hung: no answer in %g s", timeout);
    } else if (WIFSIGNALED(status)) {
        error_format(end, FERRY_ERROR_DEVICE, "it crashed: %s", strsignal(WTERMSIG(status)));
    } else {
        error_format(end, FERRY_ERROR_DEVICE, "it crashed: the process exited with status %d",
                     WEXITSTATUS(status));
    }
}

/* Follows one child to its end, and leaves in `last` a failed case or the suite's outcome. */
static void follow(const suite *suite, pid_t child, int channel, notice *last) {
    double timeout = suite->asked->timeout;
    *last = (notice){.kind = NOTICE_ENDED};
    child_status child_status = REPORTED;
    while (child_status == REPORTED && last->kind != NOTICE_FINISHED && !is_failure(last)) {
        child_status = read_notice(channel, timeout, last);
        if (child_status == REPORTED) {
            suite->tell(suite->context, last);
        }
    }
    ferry_error end;
    reap(child, child_status, timeout, &end);
    if (child_status != REPORTED && last->kind == NOTICE_BEGUN) {
        last->kind = NOTICE_ENDED;
        last->outcome = end;
        suite->tell(suite->context, last);
    } else if (child_status != REPORTED) {
        last->kind = NOTICE_FINISHED;
        error_format(&last->outcome, end.status, "%s: %s%s: %s", suite->asked->device,
                     last->name[0] ? "after " : "while opening or closing", last->name,
                     end.message);
    }
}

ferry_status suite_run_isolated(suite *suite, ferry_error *error) {
    notice last = {.kind = NOTICE_ENDED};
    for (; last.kind != NOTICE_FINISHED && !last.is_last; suite->first = last.number + 1) {
        int ends[2];
        if (pipe2(ends, O_CLOEXEC) != 0) {
            return FAIL(error, FERRY_ERROR_MEMORY, "cannot make a pipe: %s", uv_strerror(-errno));
        }
        pid_t child = fork();
        int cause = errno;
        (void)close(ends[child != 0]);
        if (child == 0) {
            be_child(suite, ends[1]);
        } else if (child > 0) {
            follow(suite, child, ends[0], &last);
        }
        (void)close(ends[0]);
        if (child < 0) {
            return FAIL(error, FERRY_ERROR_MEMORY, "cannot start a process: %s",
                        uv_strerror(-cause));
        }
    }
    *error = last.outcome;
    return last.kind == NOTICE_FINISHED ? error->status : FERRY_OK;
}
