#include "cli/progress.h"

#include "cli/output.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>
#include <uv.h>

enum {
    BAR_WIDTH = 20,
    KEPT_LINES = 10
};

#define REDRAW_SECONDS 0.1
#define LONGEST_SILENCE 20.0 /* in a log */

static double now(void) {
    return (double)uv_hrtime() / 1e9;
}

/* A line that wrapped could not be drawn over. */
static int terminal_width(void) {
    struct winsize size;
    return ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col ? size.ws_col - 1 : 79;
}

status_line status_start(void) {
    return (status_line){.on_terminal = can_redraw(), .drawn_at = now()};
}

bool status_is_due(const status_line *line) {
    return now() - line->drawn_at >= (line->on_terminal ? REDRAW_SECONDS : LONGEST_SILENCE);
}

void status_show(status_line *line, const char *text, bool kept) {
    if (line->on_terminal) {
        (void)fprintf(stderr, "\r%.*s\033[K%s", terminal_width(), text, kept ? "\n" : "");
    } else {
        (void)fprintf(stderr, "%s\n", text);
    }
    line->drawn = line->on_terminal && !kept;
    line->drawn_at = now();
}

void status_stop(status_line *line) {
    if (line->drawn) {
        (void)fputc('\n', stderr);
    }
    line->drawn = false;
}

/* ---- A training run's ---- */

meter meter_start(const ferry_progress *progress, int64_t last_step) {
    /* Lines fall on the ends of epochs, unless there is just one. */
    int64_t unit = last_step > progress->steps_per_epoch ? progress->steps_per_epoch : 1;
    return (meter){.first_step = progress->steps,
                   .last_step = last_step,
                   .steps_per_line = ((last_step - 1) / unit / KEPT_LINES + 1) * unit,
                   .line = status_start(),
                   .start = now()};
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
    bool done = progress->steps == meter->last_step || progress->stopped_early;
    const ferry_epoch *last =
        progress->epoch_count ? &progress->epochs[progress->epoch_count - 1] : NULL;
    words validation = !last || isnan(last->validation_loss) ? (words){""}
                       : isnan(last->validation_accuracy)
                           ? format_words("  validation %.4g", last->validation_loss)
                           : format_words("  validation %.1f%%", 100 * last->validation_accuracy);
    return format_words(
        "[%.*s%s] %3d%%  epoch %" PRId64 "/%" PRId64 "  step %" PRId64 "  loss %.4g%s%s%s%s",
        filled, full, empty + filled, (int)(share * 100),
        (progress->steps - 1) / progress->steps_per_epoch + 1,
        (meter->last_step - 1) / progress->steps_per_epoch + 1, progress->steps, meter->mean_loss,
        validation.text, done ? "" : "  ", done ? "" : left.text, done ? "" : " left");
}

void meter_step(meter *meter, const ferry_progress *progress) {
    meter->loss_sum += progress->loss * (double)progress->rows;
    meter->rows += (double)progress->rows;
    meter->mean_loss = meter->loss_sum / meter->rows;
    bool kept = progress->steps % meter->steps_per_line == 0 ||
                progress->steps == meter->last_step || progress->stopped_early;
    if (kept || status_is_due(&meter->line)) {
        status_show(&meter->line, describe(meter, progress, now()).text, kept);
    }
    if (kept) {
        meter->loss_sum = meter->rows = 0;
    }
}

double meter_stop(meter *meter) {
    status_stop(&meter->line);
    return now() - meter->start;
}
