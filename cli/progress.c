#include "cli/progress.h"

#include "cli/output.h"

#include <inttypes.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <unistd.h>
#include <uv.h>

enum {
    BAR_WIDTH = 20,
    KEPT_LINES = 10
};

#define REDRAW_SECONDS 0.1
#define LONGEST_SILENCE 60.0 /* in a log */

static double now(void) {
    return (double)uv_hrtime() / 1e9;
}

meter meter_start(const ferry_progress *progress, int64_t last_step) {
    /* Lines fall on the ends of epochs, unless there is just one. */
    int64_t unit = last_step > progress->steps_per_epoch ? progress->steps_per_epoch : 1;
    double start = now();
    return (meter){.first_step = progress->steps,
                   .last_step = last_step,
                   .steps_per_line = ((last_step - 1) / unit / KEPT_LINES + 1) * unit,
                   .on_terminal = can_redraw(),
                   .start = start,
                   .drawn_at = start};
}

static words duration_words(double seconds) {
    return seconds < 100    ? format_words("%.0f s", seconds)
           : seconds < 6000 ? format_words("%.0f min", seconds / 60)
                            : format_words("%.1f h", seconds / 3600);
}

static words describe(const meter *meter, const ferry_progress *progress, double time) {
    static const char full[BAR_WIDTH + 1] = "####################";
    static const char empty[BAR_WIDTH + 1] = "--------------------";
    double share = (double)progress->steps / (double)meter->last_step;
    int filled = (int)(share * BAR_WIDTH);
    double pace = (time - meter->start) / (double)(progress->steps - meter->first_step);
    words left = duration_words(pace * (double)(meter->last_step - progress->steps));
    bool done = progress->steps == meter->last_step;
    return format_words(
        "[%.*s%s] %3d%%  epoch %" PRId64 "/%" PRId64 "  step %" PRId64 "  loss %.4g%s%s%s", filled,
        full, empty + filled, (int)(share * 100),
        (progress->steps - 1) / progress->steps_per_epoch + 1,
        (meter->last_step - 1) / progress->steps_per_epoch + 1, progress->steps, meter->mean_loss,
        done ? "" : "  ", done ? "" : left.text, done ? "" : " left");
}

/* A line that wrapped could not be drawn over. */
static int terminal_width(void) {
    struct winsize size;
    return ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col ? size.ws_col - 1 : 79;
}

void meter_step(meter *meter, const ferry_progress *progress) {
    meter->loss_sum += progress->loss * (double)progress->rows;
    meter->rows += (double)progress->rows;
    meter->mean_loss = meter->loss_sum / meter->rows;
    double time = now();
    double silence = time - meter->drawn_at;
    bool kept = progress->steps % meter->steps_per_line == 0 || progress->steps == meter->last_step;
    if (!kept && silence < (meter->on_terminal ? REDRAW_SECONDS : LONGEST_SILENCE)) {
        return;
    }
    words line = describe(meter, progress, time);
    if (meter->on_terminal) {
        (void)fprintf(stderr, "\r%.*s\033[K%s", terminal_width(), line.text, kept ? "\n" : "");
    } else {
        (void)fprintf(stderr, "%s\n", line.text);
    }
    meter->drawn = meter->on_terminal && !kept;
    meter->drawn_at = time;
    if (kept) {
        meter->loss_sum = meter->rows = 0;
    }
}

double meter_stop(meter *meter) {
    if (meter->drawn) {
        (void)fputc('\n', stderr);
    }
    meter->drawn = false;
    return now() - meter->start;
}
