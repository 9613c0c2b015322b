#include "cli/summary.h"

#include "cli/table.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

enum {
    CURVE_ROWS = 10,
    FEWEST_POINTS = 3,
    MOST_CLASSES = 30 /* of more, the worst are shown */
};

/* ---- The curve ---- */

void curve_add(curve *curve, double loss) {
    curve->span += !curve->span;
    if (curve->steps == curve->span * CURVE_COLUMNS) {
        for (size_t at = 0; at < CURVE_COLUMNS; at++) {
            curve->sums[at] =
                at < CURVE_COLUMNS / 2 ? curve->sums[2 * at] + curve->sums[2 * at + 1] : 0;
        }
        curve->span *= 2;
    }
    curve->sums[curve->steps++ / curve->span] += loss;
}

/* For each column, the training loss and the validation loss, or NaN. */
typedef double columns[CURVE_COLUMNS][2];

static void take_steps(const curve *curve, columns losses) {
    int64_t count = (curve->steps - 1) / curve->span + 1;
    for (int64_t at = 0; at < count; at++) {
        int64_t steps = at + 1 < count ? curve->span : curve->steps - at * curve->span;
        losses[at ? at * (CURVE_COLUMNS - 1) / (count - 1) : 0][0] =
            curve->sums[at] / (double)steps;
    }
}

static void take_epochs(const ferry_progress *progress, columns losses) {
    for (size_t at = 0; at < progress->epoch_count; at++) {
        double *column = losses[at * (CURVE_COLUMNS - 1) / (progress->epoch_count - 1)];
        column[0] = progress->epochs[at].loss;
        column[1] = progress->epochs[at].validation_loss;
    }
}

static void draw(columns losses) {
    double low = INFINITY, high = -INFINITY;
    for (int at = 0; at < 2 * CURVE_COLUMNS; at++) {
        low = fmin(low, losses[at / 2][at % 2]);
        high = fmax(high, losses[at / 2][at % 2]);
    }
    double height = high > low ? (high - low) / (CURVE_ROWS - 1) : 1;
    for (int row = high > low ? CURVE_ROWS - 1 : 0; row >= 0; row--) {
        char line[CURVE_COLUMNS];
        int length = 0;
        for (int at = 0; at < CURVE_COLUMNS; at++) {
            int marks = (round((losses[at][0] - low) / height) == row) +
                        2 * (round((losses[at][1] - low) / height) == row);
            line[at] = " *o@"[marks];
            length = marks ? at + 1 : length;
        }
        print("  %10s |%.*s\n", row % 3 ? "" : format_words("%.4g", low + row * height).text,
              length, line);
    }
}

void print_curve(const curve *curve, const ferry_progress *progress) {
    bool by_epoch = progress->epoch_count >= FEWEST_POINTS;
    if (!by_epoch && curve->steps < FEWEST_POINTS) {
        return;
    }
    columns losses;
    for (int at = 0; at < CURVE_COLUMNS; at++) {
        losses[at][0] = losses[at][1] = NAN;
    }
    if (by_epoch) {
        take_epochs(progress, losses);
    } else {
        take_steps(curve, losses);
    }
    print("\nLoss%s\n",
          isnan(losses[0][1]) ? "" : " in training (*), in validation (o), and in both (@)");
    draw(losses);
    const char *unit = by_epoch ? "epoch" : "step";
    words first =
        format_words("%s %" PRId64, unit,
                     by_epoch ? progress->epochs->number : progress->steps - curve->steps + 1);
    words last = format_words("%s %" PRId64, unit,
                              by_epoch ? progress->epochs[progress->epoch_count - 1].number
                                       : progress->steps);
    print("  %10s  %-*s%*s\n", "", CURVE_COLUMNS / 2, first.text, CURVE_COLUMNS / 2, last.text);
}

json_t *json_epochs(const ferry_progress *progress) {
    json_t *list = json_array();
    for (size_t at = 0; at < progress->epoch_count; at++) {
        const ferry_epoch *epoch = &progress->epochs[at];
        list =
            json_add(list, json_pack("{s:I, s:o, s:o, s:o, s:o}", "epoch",
                                     (json_int_t)epoch->number, "loss", json_number(epoch->loss),
                                     "validation_loss", json_number(epoch->validation_loss),
                                     "validation_accuracy", json_number(epoch->validation_accuracy),
                                     "seconds", json_number(epoch->seconds)));
    }
    return list;
}

/* ---- Classes ---- */

static const char *class_name(const session *session, int64_t index) {
    const ferry_array_info *info = ferry_array_describe(session->data.dataset.labels);
    return info && (size_t)index < info->class_count ? info->class_names[index] : NULL;
}

static double accuracy_of(const ferry_class_score *score) {
    return (double)score->right / (double)score->labels;
}

typedef struct shown_classes {
    const session *session;
    const ferry_progress *progress;
    int64_t classes[MOST_CLASSES];
    size_t count, left_out;
} shown_classes;

static void choose_classes(shown_classes *shown) {
    const ferry_class_score *scores = shown->progress->class_scores;
    for (int64_t class = 0; class < shown->progress->class_count; class ++) {
        if (scores[class].labels && shown->count == MOST_CLASSES) {
            size_t best = 0;
            for (size_t at = 0; at < shown->count; at++) {
                best = accuracy_of(&scores[shown->classes[at]]) >=
                               accuracy_of(&scores[shown->classes[best]])
                           ? at
                           : best;
            }
            shown->left_out++;
            if (accuracy_of(&scores[class]) >= accuracy_of(&scores[shown->classes[best]])) {
                continue;
            }
            memmove(shown->classes + best, shown->classes + best + 1,
                    (--shown->count - best) * sizeof *shown->classes);
        }
        if (scores[class].labels) {
            shown->classes[shown->count++] = class;
        }
    }
}

static bool write_class(const void *context, size_t row, words *cells) {
    const shown_classes *shown = context;
    if (row >= shown->count) {
        return false;
    }
    int64_t class = shown->classes[row];
    const ferry_class_score *score = &shown->progress->class_scores[class];
    const char *name = class_name(shown->session, class);
    cells[0] =
        name ? name_words(name) : format_words("%" PRId64, class + shown->progress->first_class);
    cells[1] = count_words((uint64_t)score->labels);
    cells[2] = format_words("%.1f%%", 100 * accuracy_of(score));
    return true;
}

void print_class_scores(const session *session, const char *rows) {
    if (session->language) {
        return; /* its classes are its whole vocabulary */
    }
    shown_classes shown = {session, .progress = ferry_trainer_progress(session->trainer)};
    choose_classes(&shown);
    if (shown.count) {
        print("\nAccuracy of %s, on the %s rows\n",
              shown.left_out ? "the worst classes" : "each class", rows);
        print_table((const char *const[]){"class", ">labels", ">right", NULL}, write_class, &shown);
    }
}

json_t *json_class_scores(const session *session) {
    const ferry_progress *progress = ferry_trainer_progress(session->trainer);
    json_t *list = json_array();
    for (int64_t at = 0; !session->language && at < progress->class_count; at++) {
        const ferry_class_score *score = &progress->class_scores[at];
        if (score->labels) {
            list = json_add(list,
                            json_pack("{s:I, s:o, s:I, s:f}", "class",
                                      (json_int_t)at + progress->first_class, "name",
                                      json_name(class_name(session, at)), "labels",
                                      (json_int_t)score->labels, "accuracy", accuracy_of(score)));
        }
    }
    return list;
}
