/* The command line, parsed. arguments.c has the table of flags, which also makes the help. */
#ifndef FERRY_CLI_ARGUMENTS_H
#define FERRY_CLI_ARGUMENTS_H

#include <ferry/ferry.h>

typedef enum command {
    COMMAND_DEVICES,
    COMMAND_PLAN,
    COMMAND_TRAIN,
    COMMAND_RUN,
    COMMAND_BENCH,
    COMMAND_CHECK,
    COMMAND_CONFORM,
    COMMAND_COUNT
} command;

enum {
    MAX_REPEATS = 256,
    MAX_LIMITS = 16,
    NOT_GIVEN = -1
};

/* The values of a flag that may be repeated. They point into argv. */
typedef struct word_list {
    const char *items[MAX_REPEATS];
    size_t count;
} word_list;

/* The values of --memory. */
typedef struct limit_list {
    ferry_memory_limit items[MAX_LIMITS];
    char devices[MAX_LIMITS][64];
    size_t count;
} limit_list;

/* A flag that is absent leaves NULL, false, an empty list, or NOT_GIVEN for a number or a choice.
 */
/* NOLINTNEXTLINE(clang-analyzer-optin.performance.Padding): there is one, ordered by topic */
typedef struct arguments {
    command command;
    const char *program; /* as it was typed */
    const char *model;   /* for conform, the device */
    bool json;

    const char *devices;
    word_list device_options, plugins;
    char *black_list;
    const char *assign, *write_assignment;
    ferry_assignment *assignment; /* what --assign names, once main has read it */
    bool strict, no_fusion;
    int placement, precision;
    int64_t threads;
    limit_list memory;

    int loss, optimizer;
    double label_smoothing;
    const char *class_weights;
    word_list learning_rates, weight_decays;
    double momentum, beta1, beta2, epsilon, clip;
    bool nesterov;
    int schedule;
    int64_t warmup;
    int64_t batch, seed, classes, class_axis;
    bool partial_weights;
    const char *weights, *loss_input, *train_from;
    char *train, *freeze;
    int64_t lora;
    double lora_alpha;
    char *lora_on;

    word_list data, test_data;
    const char *labels, *test_labels, *label_column, *mean, *deviation;
    char *pad, *pixels, *not_pixels, *columns, *drop_columns;
    const char *image_size;
    char *augment;
    int64_t resize, length;
    int layout, header, interpolation;
    bool no_preparation, standardise;
    bool classes_from_one;

    double validation;
    int64_t epochs, steps, checkpoint_every, patience;
    bool keep_best;
    const char *log, *plot;
    bool no_shuffle, no_cache, no_buckets, resume, overwrite, distributed;
    double rank_timeout;
    ferry_ranks *ranks;     /* for --distributed, once main has joined them */
    const ferry_lock *lock; /* on the checkpoint, once train has taken it */
    word_list fetches;
    const char *checkpoint, *output;

    word_list inputs; /* run: each is NAME=FILE, and there may be none */
    const char *output_directory;

    double seconds;
    const char *dot, *trace;

    double tolerance, timeout;
    word_list cases;
    bool no_isolation;
} arguments;

/* Returns true where the command should run. Otherwise it has printed help, the version or an
 * error, and `*exit_status` is set. */
bool arguments_parse(int count, char **words, arguments *arguments, int *exit_status);
/* Follows arguments_parse, whatever that returned. */
void arguments_release(arguments *arguments);

/* A number that is not negative, as the value of a flag. */
ferry_status parse_real(const char *flag, const char *value, double *number, ferry_error *error);

/* Whether this process prints and writes files: it is alone, or rank 0. */
static inline bool is_leader(const arguments *arguments) {
    return ferry_ranks_index(arguments->ranks) == 0;
}

static inline ferry_header arguments_header(const arguments *arguments) {
    return arguments->header == NOT_GIVEN ? FERRY_HEADER_DETECTED
                                          : (ferry_header)(FERRY_HEADER_YES + arguments->header);
}

/* The path of the first of these [INPUT=]FILE words that is a folder, or NULL. */
const char *find_folder(const word_list *files);

/* language.c. Whether MODEL, which may be NULL, is a folder, a file of one, or a GGUF file. */
bool is_language_model(const char *model);

/* The placement flags. The result points into `arguments`. */
ferry_options arguments_placement(const arguments *arguments);

#endif
