/* The inside of a ferry_trainer, and the stages that make one. */
#ifndef FERRY_TRAIN_TRAINER_H
#define FERRY_TRAIN_TRAINER_H

#include "formats/atomic_file.h"
#include "formats/lora/peft.h"
#include "train/cache.h"
#include "train/fetches.h"
#include "train/stream.h"

/* What an entry runs: a full batch or a short one, or the last part of either; or another part of
 * either. A model may compute with the size of its batch, so the two cannot share an entry. */
typedef enum entry_kind {
    ENTRY_FULL,
    ENTRY_SHORT,
    ENTRY_PART,
    ENTRY_SHORT_PART,
    ENTRY_KINDS
} entry_kind;

static inline bool is_part(entry_kind kind) {
    return kind == ENTRY_PART || kind == ENTRY_SHORT_PART;
}

/* The rows of the whole batch, and 0 where there is no such entry. */
static inline int64_t dataset_batch_rows(const dataset *data, entry_kind kind) {
    bool is_short = kind == ENTRY_SHORT || kind == ENTRY_SHORT_PART;
    int64_t rows = data->batch && is_short ? data->rows % data->batch : data->batch;
    return is_part(kind) && dataset_share(data, rows).rows <= data->part ? 0 : rows;
}

/* Those of them that this rank runs. */
static inline int64_t dataset_share_rows(const dataset *data, entry_kind kind) {
    return dataset_share(data, dataset_batch_rows(data, kind)).rows;
}

/* Those that the entry runs at once. */
static inline int64_t dataset_entry_rows(const dataset *data, entry_kind kind) {
    return is_part(kind) ? data->part : (dataset_share_rows(data, kind) - 1) % data->part + 1;
}

/* An entry, with buffers for what it gives. */
typedef struct runner {
    const ferry_report *report; /* NULL where there is no such entry */
    ferry_fetch *fetches; /* the loss, then the user's tensors or a test's logits, each once */
    size_t fetch_count;
    /* The user's, in their order; they may repeat. The first are of one run, the others of the
     * whole batch. */
    ferry_fetch *given, *asked;
    ferry_tensor_report *tensors;
    size_t asked_count;
    const char *cached_entry; /* starts from the cache's results; or NULL */
    bool fills_cache;         /* the entry of `report` gives them */
} runner;

/* The lengths that a split's entries are built for, the longest first. There are none where rows
 * run with all their padding. A short batch always has the longest. */
typedef struct buckets {
    int64_t lengths[MAX_BUCKETS];
    size_t count;
    size_t model_nodes; /* 0 where the rows are not to be trimmed */
    int64_t group;      /* they were chosen for runs of so many rows */
    double mean_length; /* of those runs */
    int64_t longest_row;
    /* For all but the first. They fetch into that one's buffers. */
    runner runners[MAX_BUCKETS - 1][ENTRY_KINDS];
    int64_t needed, positions; /* by the last run, and in its batch so far */
} buckets;

/* The training data, the test data, or the rows that are held out for validation. */
typedef struct split {
    const char *const *entry_names; /* by entry_kind */
    dataset data;
    batches batches;
    runner runners[ENTRY_KINDS];
    padding padding;
    buckets buckets;
    row_cache cache;
    /* With a cache, room for the arguments of one run. */
    ferry_feed *feeds;
    ferry_fetch *fetches;
} split;

/* The data set and its batch, as the last split_run gave them to the model. */
static inline const dataset *split_ran_data(const split *split) {
    return split->buckets.count ? &split->padding.trimmed : &split->data;
}

static inline const batch *split_ran_batch(const split *split, const batch *batch) {
    return split->buckets.count ? &split->padding.trimmed_batch : batch;
}

/* That which ends the part's batch, and that which runs the part. */
static inline const runner *split_last_runner(const split *split, const batch *part) {
    return &split->runners[part->batch_rows == split->data.batch ? ENTRY_FULL : ENTRY_SHORT];
}

static inline const runner *split_runner(const split *split, const batch *part) {
    entry_kind kind = part->batch_rows == split->data.batch ? ENTRY_PART : ENTRY_SHORT_PART;
    return is_last_part(part) ? split_last_runner(split, part) : &split->runners[kind];
}

/* The names are those of the loss scale's state, and NULL without loss scaling. */
typedef struct skip_watch {
    const char *scale_name, *count_name;
    double scale;  /* at the last look */
    int64_t steps; /* since then */
} skip_watch;

typedef struct adapted_layer {
    const adapter *adapter;
    size_t variables[2]; /* A and B, among the executor's */
} adapted_layer;

struct ferry_trainer {
    ferry_hooks hooks;
    zone zone;
    ferry_executor *executor;
    ferry_ranks *ranks;  /* or NULL */
    bool state_compared; /* with that of the other ranks */
    union {
        struct {
            split training, test, validation;
        };
        split splits[3];
    };
    row_stream stream;
    thread_pool *decoders;  /* of images; or NULL */
    uint64_t decoding_size; /* the most that one takes to decode, under a limit on the process */
    uint64_t entry_size;    /* the mean, in the first program that was built */
    size_t fetch_count;
    ferry_loss loss;
    ferry_type loss_type; /* and that of the logits */
    bool repeat_batch;
    int64_t last_step;   /* of the run that is under way, or 0 */
    int64_t evaluations; /* of the test data, so far */
    ferry_class_score *scores;
    VECTOR(ferry_epoch) epochs;
    double epoch_loss, epoch_rows; /* sums over the present epoch */
    double best_loss;
    size_t first_best; /* the variables from this one on hold the best weights; or SIZE_MAX */
    ferry_progress progress;
    fetch_layout *layouts;    /* for each fetch, if batches are split */
    size_t activation_budget; /* with which the compiler is to begin, or 0 */
    bool sums_pending; /* a step has failed, and may have left gradients in the accumulators */
    skip_watch skips;
    double least_loss; /* of its steps so far */
    adapter_set adapters;
    VECTOR(adapted_layer) adapted;
    peft_folder first_adapters; /* open until they are loaded */

    /* What a checkpoint must agree with. */
    const char *model_identity;
    ferry_optimizer optimizer;
    bool optimizer_given;
    VECTOR(file_version) own_files; /* the checkpoints that it has saved or resumed */
    const char *data_identity;      /* NULL until it is needed, as it takes a pass over the data */
};

/* A C model or an imported one, behind one interface. */
typedef struct trained_model {
    ferry_model described;
    const ferry_training *training;
    const padding *trimmed; /* while it is applied to trimmed rows; else NULL */
} trained_model;

/* model.c. The first also sets the trainer's `model_identity`. */
ferry_status model_describe(ferry_trainer *trainer, const ferry_training *training,
                            trained_model *model, ferry_error *error);
int64_t model_usual_batch(const trained_model *model);
/* Returns what the loss takes. When training, it also outputs the fetches that `onnx` has. */
ferry_value model_apply(const trained_model *model, zone *zone, ferry_entry *entry,
                        const ferry_value *inputs, bool training);

/* The same on new inputs of the entry, which have so many rows of the data set. */
ferry_value model_apply_to_rows(const trained_model *model, zone *zone, ferry_entry *entry,
                                const dataset *data, int64_t rows, bool training);

/* model_share.c. model_apply for `share`, whose caller's fields are set, and whose rows `inputs`
 * have. It overwrites those. It fails unless the model's rows are proved to be independent. */
struct rebatch;
ferry_status model_apply_to_share(const trained_model *model, struct rebatch *share,
                                  ferry_value *inputs, bool training, ferry_value *logits,
                                  ferry_error *error);

/* dataset.c. */
ferry_status dataset_fit_inputs(dataset *data, const ferry_dataset *arrays,
                                const trained_model *model, zone *zone, ferry_error *error);

/* standardise.c. Test data takes the numbers of the training data. */
ferry_status dataset_standardise(dataset *data, const ferry_training *training, zone *zone,
                                 ferry_error *error);

/* preparation.c. The first fits an input's field and decides on its pixels. The second has the
 * executor carry all that into a saved model. */
ferry_status preparation_choose(const dataset *data, field *field, const ferry_training *training,
                                zone *zone, ferry_error *error);
ferry_status preparation_record(ferry_trainer *trainer, const ferry_training *training,
                                ferry_error *error);

enum {
    DARK_PIXEL = 64 /* a set of pictures has some pixel that is at least this bright */
};

/* pixels.c. The first notes what the user has said. The second follows field_fit, and sets
 * `scales_bytes`. */
ferry_status pixels_take_choices(dataset *data, const ferry_training *training, zone *zone,
                                 ferry_error *error);
ferry_status pixels_decide(const dataset *data, field *field, const ferry_training *training,
                           ferry_error *error);

/* The greatest element, or one that is nearly white. */
ferry_status pixels_find_greatest(const ferry_array *array, float *greatest, ferry_error *error);

/* For real numbers, a preparation's `white`. */
ferry_status pixels_find_white(const ferry_array *array, int64_t *white, ferry_error *error);

/* labels.c. The labels come after the inputs, since the model's result decides what they must be.
 * The first call fits them, and is for a whole share of padded rows. */
ferry_status dataset_fit_result(dataset *data, const ferry_training *training, ferry_value logits,
                                zone *zone, ferry_error *error);
/* A row's part of a batch's labels, or false where those are not row by row. */
bool labels_shape(const dataset *data, ferry_shape all, ferry_shape *row);

/* class_axis.c. For labels that are probabilities, `sums_to_one` says along which axes they do. */
ferry_status class_axis_find(const dataset *data, const ferry_training *training,
                             ferry_value logits, const bool *sums_to_one, int *axis,
                             ferry_error *error);

/* class_weights.c, which has label smoothing too. The second ends the fitting of labels, and the
 * third adds to a loss's name what a resume must repeat. */
ferry_status class_weights_check(const ferry_training *training, ferry_error *error);
ferry_status class_weights_choose(dataset *data, const ferry_training *training, zone *zone,
                                  ferry_error *error);
const char *class_weights_describe(const dataset *data, const char *loss, zone *zone);

/* loss.c. The loss is a mean over the entry's own rows, so parts and ranks add up by their rows. */
/* `judged` is NULL, or holds the logits. For many classes it gets each term's likeliest in their
 * place. */
ferry_value loss_build(ferry_loss loss, const dataset *data, ferry_value logits, ferry_value labels,
                       ferry_value *judged);
int64_t loss_count_right(const dataset *data, const batch *batch, ferry_type type,
                         const void *judged, ferry_class_score *scores);

typedef struct built_program {
    ferry_program *program;
    ferry_entry *training; /* that of a full batch */
} built_program;

/* entries.c. */
/* Makes a program that is ready for the model. Destroy it even on failure. */
ferry_status trainer_begin_program(ferry_trainer *trainer, const trained_model *model,
                                   const ferry_options *options, const ferry_hooks *hooks,
                                   ferry_program **program, ferry_error *error);
/* Builds every entry for the data sets' present parts. Destroy the program even on failure. */
ferry_status trainer_build(ferry_trainer *trainer, const trained_model *model,
                           const ferry_options *options, const ferry_hooks *hooks,
                           built_program *built, ferry_error *error);
/* Builds and compiles them, and makes their runners. */
ferry_status trainer_compile(ferry_trainer *trainer, const trained_model *model,
                             const ferry_options *options, ferry_error *error);

/* buckets.c. The first chooses lengths for whole batches, and the second again where those are then
 * split. The third returns whether there were others. */
ferry_status buckets_find(ferry_trainer *trainer, const trained_model *model,
                          const ferry_options *options, ferry_error *error);
ferry_status buckets_fit_parts(ferry_trainer *trainer, const trained_model *model,
                               const ferry_options *options, ferry_error *error);
bool buckets_keep_longest(ferry_trainer *trainer);
const char *bucket_entry_name(const split *split, size_t bucket, entry_kind kind, zone *zone);
/* The shortest that holds a part, and one of its rows. The first also counts the positions. */
ferry_status bucket_of_batch(split *split, const batch *batch, size_t *bucket, ferry_error *error);
ferry_status bucket_of_row(const split *split, const batch *batch, int64_t index, size_t *bucket,
                           ferry_error *error);
/* For each member of the data set, that of the part which has it in the first epoch. */
ferry_status buckets_of_first_epoch(const split *split, uint8_t *of_member, ferry_error *error);

/* padding_check.c. Fails unless the model gives the same at the split's lengths as on padded rows.
 * `reason` can then follow "because". */
ferry_status padding_check(ferry_trainer *trainer, const trained_model *model,
                           const ferry_options *options, split *split, ferry_error *reason);

/* cached_entries.c. The first follows the building of all other entries, and the second the start
 * of a split's batches. */
ferry_status cached_entries_build(ferry_trainer *trainer, const ferry_training *training,
                                  ferry_program *program, zone *scratch, ferry_error *error);
ferry_status cached_entries_start(ferry_trainer *trainer, split *split, ferry_error *error);
/* Runs the batch that was last taken, from the cache if it can. */
ferry_status split_run(ferry_trainer *trainer, split *split, const batch *batch,
                       const ferry_report **ran, double *loss, ferry_error *error);

/* epochs.c. The first declares a copy of each weight that is `written`. */
void best_declare(ferry_entry *entry, const bool *written);
/* Validates, and adds to the record. The epoch `began` by uv_hrtime. */
ferry_status epochs_end_one(ferry_trainer *trainer, uint64_t began, ferry_error *error);
bool epochs_are_stale(const ferry_trainer *trainer, int64_t patience);
/* The record as a checkpoint's metadata, and back. A checkpoint may have none. */
const char *epochs_describe(const ferry_trainer *trainer, zone *zone);
ferry_status epochs_restore(ferry_trainer *trainer, const char *text, ferry_error *error);

/* log.c. */
ferry_status log_begin(const ferry_trainer *trainer, const char *path, ferry_error *error);
ferry_status log_epoch(const ferry_trainer *trainer, const char *path, ferry_error *error);

/* budget.c. Sets each data set's `part`, and `layouts`. */
ferry_status trainer_meet_budget(ferry_trainer *trainer, const trained_model *model,
                                 const ferry_options *options, ferry_error *error);

/* footprint.c, for a limit on the whole process. The first comes before any program is built, the
 * second tells a finished program what the trainer will allocate, and the third comes last. */
void footprint_measure_images(ferry_trainer *trainer);
void footprint_reserve(ferry_trainer *trainer, ferry_program *program);
ferry_status footprint_check(const ferry_trainer *trainer, ferry_error *error);
/* Whether there is room to compile all the buckets' entries, going by the trials of the longest. */
bool footprint_allows_buckets(const ferry_trainer *trainer, const ferry_options *options);

/* runners.c. */
ferry_status runner_make(ferry_trainer *trainer, const ferry_training *training, split *split,
                         entry_kind kind, ferry_error *error);
/* Copies the rows that `from` has fetched for a part into what `whole` was asked for. */
ferry_status runner_join(const ferry_trainer *trainer, const runner *from, const runner *whole,
                         const batch *part, ferry_error *error);

/* blame.c, for a loss that is not finite. `step` is 0 in a test. The first returns whether an
 * element of the batch is to blame, and only then fills in the error. `before` is the loss of the
 * step before, or NaN. */
bool blame_row(const dataset *data, const batch *batch, double loss, int64_t step,
               ferry_error *error);
ferry_status blame_model(const ferry_trainer *trainer, double loss, int64_t step, double before,
                         ferry_error *error);

/* skips.c. A look brings `skipped_steps` up to date, and fails if training cannot progress. It
 * waits for the devices, so few steps take one. */
ferry_status skips_watch(ferry_trainer *trainer, ferry_error *error);
ferry_status skips_look(ferry_trainer *trainer, ferry_error *error);
ferry_status skips_count_step(ferry_trainer *trainer, ferry_error *error);
/* Fails if every step has been skipped. */
ferry_status skips_require_progress(const ferry_trainer *trainer, ferry_error *error);

/* replicas.c. Each is collective, and does nothing without other ranks. */
ferry_status replicas_compare_settings(ferry_trainer *trainer, ferry_error *error);
/* Only the first call compares. */
ferry_status replicas_compare_state(ferry_trainer *trainer, ferry_error *error);
/* Gives every rank the state of rank 0. */
ferry_status replicas_copy_state(ferry_trainer *trainer, bool statistics_only, ferry_error *error);

/* What a checkpoint, or another rank, must have in common with a run. */
typedef struct trait {
    const char *key;
    const char *noun;
    const char *value;
    const char *implied; /* by a checkpoint that lacks the key; or NULL */
} trait;

typedef struct traits {
    trait items[10];
} traits;

#define ALGORITHM_KEY "ferry.optimizer"

enum {
    SETTING_COUNT = 14
};

/* settings.c. */
/* Fills in SETTING_COUNT notes. */
void settings_describe(const ferry_optimizer *optimizer, zone *zone, ferry_metadata *notes);
/* Warns of each that differs, or fails. `first_rate` gets the one that the saved run was given. */
ferry_status settings_compare(const ferry_trainer *trainer, const ferry_checkpoint *checkpoint,
                              const char *path, double *first_rate, ferry_error *error);

/* checkpoint_lock.c. */
ferry_status trainer_own_file(ferry_trainer *trainer, file_version version, ferry_error *error);
ferry_status trainer_may_replace(const ferry_trainer *trainer, const ferry_schedule *schedule,
                                 ferry_error *error);

/* resume.c. */
ferry_status trainer_describe_run(ferry_trainer *trainer, zone *zone, traits *run,
                                  ferry_error *error);
/* Takes a pass over the data. */
ferry_status dataset_identify(const dataset *data, zone *zone, const char **identity,
                              ferry_error *error);
/* Fails where a save would over its path, its metadata or a name. It also takes the pass over the
 * data that the first save would need, so that a save on a signal does not wait for that. */
ferry_status trainer_check_save(ferry_trainer *trainer, const ferry_schedule *schedule,
                                ferry_error *error);
/* Starts to save the state with the position, and with what a resume checks. */
ferry_status trainer_start_save(ferry_trainer *trainer, const ferry_schedule *schedule,
                                ferry_saving **saving, ferry_error *error);

#endif
