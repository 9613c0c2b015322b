/* A run's losses, and its validation accuracy, drawn by epoch as SVG. */
#include "train/trainer.h"

#include "base/float_mode.h"
#include "formats/printed.h"

#include <math.h>

enum {
    WIDTH = 640,
    HEIGHT = 300, /* of one panel */
    LEFT = 64,
    RIGHT = WIDTH - 24,
    TOP = 36,
    BOTTOM = HEIGHT - 44,
    MOST_DOTS = 60
};

typedef struct curve {
    const char *name, *colour;
    size_t offset; /* in a ferry_epoch */
} curve;

static const curve curves[] = {
    {"training loss", "#1565c0", offsetof(ferry_epoch, loss)},
    {"validation loss", "#ef6c00", offsetof(ferry_epoch, validation_loss)},
    {"validation accuracy", "#2e7d32", offsetof(ferry_epoch, validation_accuracy)}};

/* It starts and ends on multiples of a round step. */
typedef struct axis {
    double low, high, step;
} axis;

static axis axis_for(double low, double high, double least_step) {
    double rough = fmax((high - low) / 6, least_step), unit = pow(10, floor(log10(rough)));
    double step = unit * (rough <= unit ? 1 : rough <= 2 * unit ? 2 : rough <= 5 * unit ? 5 : 10);
    low = floor(low / step) * step;
    return (axis){low, fmax(ceil(high / step) * step, low + step), step};
}

static double place(axis axis, double value, double from, double to) {
    return from + (value - axis.low) / (axis.high - axis.low) * (to - from);
}

static double value_of(const curve *curve, const ferry_epoch *epoch) {
    return *(const double *)((const char *)epoch + curve->offset);
}

static void draw_axes(printed *text, axis across, axis up) {
    for (long tick = 0; tick <= lround((up.high - up.low) / up.step); tick++) {
        double value = up.low + (double)tick * up.step, y = place(up, value, BOTTOM, TOP);
        print_to(text,
                 "<path d='M%d %.1fH%d' stroke='#ddd'/><text x='%d' y='%.1f' "
                 "text-anchor='end'>%g</text>\n",
                 LEFT, y, RIGHT, LEFT - 8, y + 4, value);
    }
    for (long tick = 0; tick <= lround((across.high - across.low) / across.step); tick++) {
        double value = across.low + (double)tick * across.step;
        print_to(text, "<text x='%.1f' y='%d' text-anchor='middle'>%.0f</text>\n",
                 place(across, value, LEFT, RIGHT), BOTTOM + 18, value);
    }
    print_to(text, "<text x='%d' y='%d' text-anchor='middle'>epoch</text>\n", (LEFT + RIGHT) / 2,
             BOTTOM + 36);
}

static void draw_panel(printed *text, const ferry_progress *progress, const curve *first, int count,
                       int index) {
    const ferry_epoch *epochs = progress->epochs, *end = epochs + progress->epoch_count;
    double low = INFINITY, high = -INFINITY;
    for (const curve *curve = first; curve < first + count; curve++) {
        for (const ferry_epoch *epoch = epochs; epoch < end; epoch++) {
            low = fmin(low, value_of(curve, epoch));
            high = fmax(high, value_of(curve, epoch));
        }
    }
    axis across = axis_for((double)epochs->number, (double)end[-1].number, 1);
    axis up = axis_for(low, high, fmax(fmax(fabs(low), fabs(high)) * 1e-4, 1e-30));
    print_to(text, "<g transform='translate(0 %d)'>\n", index * HEIGHT);
    draw_axes(text, across, up);
    for (int at = 0; at < count; at++) {
        const curve *curve = &first[at];
        print_to(text, "<text x='%d' y='22' fill='%s'>%s</text>\n", LEFT + 130 * at, curve->colour,
                 curve->name);
        for (int dots = 0; dots <= (progress->epoch_count <= MOST_DOTS); dots++) {
            print_to(text,
                     "<path fill='none' stroke='%s' stroke-width='%d' stroke-linecap='round' d='",
                     curve->colour, dots ? 6 : 2);
            for (const ferry_epoch *epoch = epochs; epoch < end; epoch++) {
                print_to(text, "%s%.1f %.1f%s", dots || epoch == epochs ? "M" : "L",
                         place(across, (double)epoch->number, LEFT, RIGHT),
                         place(up, value_of(curve, epoch), BOTTOM, TOP), dots ? "h0" : "");
            }
            print_to(text, "'/>\n");
        }
    }
    print_to(text, "</g>\n");
}

static void draw(printed *text, const ferry_progress *progress) {
    const ferry_epoch *epochs = progress->epochs;
    int panels = 1 + (progress->epoch_count && isfinite(epochs->validation_accuracy));
    print_to(
        text,
        "<svg xmlns='http://www.w3.org/2000/svg' width='%d' height='%d' font-family='sans-serif' "
        "font-size='13'>\n<rect width='100%%' height='100%%' fill='white'/>\n",
        WIDTH, panels * HEIGHT);
    if (progress->epoch_count) {
        draw_panel(text, progress, curves, isfinite(epochs->validation_loss) ? 2 : 1, 0);
    } else {
        print_to(text, "<text x='%d' y='%d'>No epoch has ended yet.</text>\n", LEFT, TOP);
    }
    if (panels > 1) {
        draw_panel(text, progress, curves + 2, 1, 1);
    }
    print_to(text, "</svg>\n");
}

ferry_status ferry_trainer_plot(const ferry_trainer *trainer, const char *path,
                                ferry_error *error) {
    DEFAULT_FLOAT_MODE();
    TRY(NOT_NULL(trainer, error));
    TRY(NOT_NULL(path, error));
    zone zone = {.hooks = &trainer->hooks};
    printed text = {.zone = &zone};
    draw(&text, &trainer->progress);
    ferry_status status = FERRY_OK;
    if (zone.failed) {
        status = FAIL_MEMORY(error);
    } else {
        status = file_replace(
            path, &(file_piece){.data = text.bytes.items, .size = text.bytes.count}, 1, error);
    }
    zone_release(&zone);
    return status;
}
