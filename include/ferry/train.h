/* The ready-made training loop: batches, epochs, evaluation and checkpoints. It is all that
 * `ferry train` uses. docs/training.md has an example, and says what each setting means. */
#ifndef FERRY_TRAIN_H
#define FERRY_TRAIN_H

#include "checkpoint.h"
#include "data.h"
#include "lora.h"
#include "onnx.h"
#include "ops.h"
#include "ranks.h"
#include "report.h"

#ifdef __cplusplus
extern "C" {
#endif

/* ---- Models ---- */

typedef struct ferry_model_input {
    const char *name;
    ferry_type type;
    /* Of one row, without the batch's axis. The data decides a dimension of -1, or a rank of -1. */
    ferry_shape shape;
    double low, high; /* synthetic data lies in [low, high); if they are equal, in [0, 1) */
} ferry_model_input;

/* A model written in C. */
typedef struct ferry_model {
    size_t struct_size;
    const char *name; /* a checkpoint resumes only under the same name */
    const ferry_model_input *inputs;
    size_t input_count;
    /* Builds the model in `entry`, on a batch of each input, and returns what the loss takes. It is
     * called for each entry, with `training` false for those that evaluate. */
    ferry_value (*apply)(const void *context, ferry_entry *entry, const ferry_value *inputs,
                         bool training);
    const void *context;
    /* A promise that padding at the end of a row changes nothing that the loss counts. Ragged rows
     * are then trimmed without a check. */
    bool ignores_padding;
    int64_t usual_batch; /* for a trainer that is given none; or 0 */
} ferry_model;

#define FERRY_MODEL(...) ((ferry_model){.struct_size = sizeof(ferry_model), __VA_ARGS__})

/* ---- What to train ---- */

typedef enum ferry_loss {
    FERRY_LOSS_CROSS_ENTROPY,
    FERRY_LOSS_MSE,
    FERRY_LOSS_BCE,
    /* The model computes its own. It is what a ferry_model's `apply` returns, or the first scalar
     * output of an imported model. Any labels go to the input whose array is NULL. */
    FERRY_LOSS_MODEL
} ferry_loss;

/* Where the images in the data have their channels. */
typedef enum ferry_image_layout {
    FERRY_IMAGES_AS_MODEL,
    FERRY_IMAGES_NCHW,
    FERRY_IMAGES_NHWC
} ferry_image_layout;

/* The arrays have equally many rows, and must outlive the trainer. */
typedef struct ferry_dataset {
    const ferry_array *const *inputs; /* one for each of the model's inputs, in their order */
    const ferry_array *labels;
} ferry_dataset;

/* Where a stream's next row goes, in the model's own types and shapes. It starts as zeros. */
typedef struct ferry_row {
    int64_t number;      /* from 0 at the start of training, so it goes on after a resume */
    void *const *inputs; /* one for each of the model's */
    void *labels;        /* int64_t classes for cross_entropy, and otherwise like the logits */
} ferry_row;

/* Zero is the default for every field, but one of the first two is needed. */
typedef struct ferry_training {
    size_t struct_size;
    const ferry_model *model;
    const ferry_onnx *onnx;
    const char *loss_input; /* the tensor of `onnx` that the loss takes; else its first output */

    ferry_loss loss;
    const ferry_optimizer *optimizer; /* Adam, at a rate of 0.001 */
    /* Globs over the parameters' names, with commas between: `train` replaces the set that trains,
     * and `freeze` subtracts from it. ferry_onnx_load takes an imported model's. */
    const char *train, *freeze;
    /* Tensors that each step brings to the host: "logits" for what the loss takes, inputs,
     * variables before their update, nodes as a plan names them, and tensors of `onnx`. */
    const char *const *fetches;
    size_t fetch_count;

    ferry_dataset data; /* synthetic, without it */
    ferry_dataset test;
    int64_t batch; /* the model's usual one, or what `onnx` was exported at if above 1; else 32 */
    uint64_t seed; /* of the weights, dropout, synthetic data and the order of the rows */
    bool no_shuffle;
    bool repeat_batch; /* feed the first batch at every step, as a benchmark does */

    ferry_image_layout layout;
    /* Images become (x - mean) / deviation, after pixels are scaled to [0, 1]. Each list has a
     * number for each channel, or one for all, or none. */
    const double *mean, *deviation;
    size_t mean_count, deviation_count;

    /* Shares each batch out among these, which all give the same model, data and settings. Creating
     * the trainer is then collective, and so are its steps, runs, evaluations and resumes. Rank 0
     * alone reads and writes checkpoints. Fetches hold each rank's own rows. A model whose
     * rows mix, other than by batch norm, is refused. */
    ferry_ranks *ranks;

    /* These settle what the data leaves open. The lists have commas between globs over the names of
     * the inputs, and "labels": those that are divided by 255, and those that are not. */
    const char *pixels, *not_pixels;
    int class_axis;        /* of the logits, where -1 is the last */
    bool classes_from_one; /* the label 1 is the first class */
    bool no_cache;         /* compute the frozen part in every epoch, and not once for each row */

    /* The share of the data's rows to hold out of training, and to evaluate after each epoch of a
     * run. One is drawn from each stretch of the data, so sorted classes keep their proportions. */
    double validation;
    bool keep_best; /* keep the weights with the least validation loss, in checkpoints too */

    ferry_framing framing; /* of images from JPEG and PNG files */
    unsigned augment;      /* FERRY_AUGMENT_ bits, for those of them that train */
    /* What `onnx` records of its data's preparation is the default for the layout, the mean, the
     * deviation, pixels and the framing. This ignores that record. */
    bool no_preparation;

    /* The length of the optimizer's schedule, if that has no `total_steps`. */
    int64_t schedule_epochs;

    /* As in PyTorch's cross entropy. There is a weight for each class, or none. `balance_classes`
     * takes them from the rows that train, so that each class weighs the same in all. */
    double label_smoothing;
    const double *class_weights;
    size_t class_weight_count;
    bool balance_classes;

    /* In place of `data`: a stream, which is one endless epoch. The thread that trains calls this
     * between steps for each row. Return false if there is none: a run then saves and ends. */
    bool (*next_row)(void *context, const ferry_row *row);
    void *row_context;
    /* Adds the entry "infer" for ferry_run, which gives the "logits" of so many rows. */
    int64_t inference_rows;

    /* Train adapters on the dense layers of `model`. ferry_onnx_load takes an imported model's. */
    const ferry_lora *lora;

    bool no_buckets; /* run every row with all its padding */
    /* Gives each column of a table the mean 0 and the deviation 1, over the rows that train.
     * Checkpoints and saved models hold the numbers, under "ferry.preparation". */
    bool standardise;
    /* What ragged inputs are filled up with: "INPUT=NUMBER", with commas between, or a bare number
     * for a model's only input. "0" says that zeros are right for all that it does not name. */
    const char *padding;
} ferry_training;

#define FERRY_TRAINING(...) ((ferry_training){.struct_size = sizeof(ferry_training), __VA_ARGS__})

/* Makes a new array, in memory, that an input of `training->onnx` can take. It holds `count` rows
 * of `array` from the index `first`, or with -1 all from there, prepared as in training. Of the
 * other settings it reads only those of preparation. `hooks` may be NULL. */
FERRY_API ferry_status ferry_array_prepare(const ferry_training *training, size_t input,
                                           const ferry_array *array, int64_t first, int64_t count,
                                           const ferry_hooks *hooks, ferry_array **prepared,
                                           ferry_error *error);

/* ---- Trainers ---- */

typedef struct ferry_trainer ferry_trainer;

/* Checks the data against the model, and compiles the entry "train". Where they are needed, it adds
 * "train_short" for an epoch's last batch, and likewise "test" and "validation". Where a limit on
 * the memory of "cpu" makes it split batches, those run the last part of each, and those whose
 * names add "_part" the others. An entry whose name adds ":cached" starts from the results of the
 * frozen part, and one that adds ":frozen" computes only those. One that adds a number, as
 * "train_32" does, runs the batches whose rows have at most so many positions. `options` and
 * `hooks` may be NULL. */
FERRY_API ferry_status ferry_trainer_create(const ferry_training *training,
                                            const ferry_options *options, const ferry_hooks *hooks,
                                            ferry_trainer **trainer, ferry_error *error);
FERRY_API void ferry_trainer_destroy(ferry_trainer *trainer);
/* The trainer owns it. Between steps, use it to read, write, load or save state. */
FERRY_API ferry_executor *ferry_trainer_executor(ferry_trainer *trainer);

typedef struct ferry_epoch {
    int64_t number;                              /* from 1 */
    double loss;                                 /* the mean over its rows */
    double validation_loss, validation_accuracy; /* or NaN */
    double seconds;                              /* NaN for one that ended before a resume */
} ferry_epoch;

typedef struct ferry_class_score {
    int64_t labels, right; /* that name the class, and those of them that the model got right */
} ferry_class_score;

typedef struct ferry_progress {
    int64_t steps; /* done since the start of training, so also before a resume */
    int64_t steps_per_epoch;
    int64_t batch;
    /* The rest is of the last step. */
    int64_t rows;                       /* this and the loss are of all ranks together */
    double loss;                        /* before the update */
    const ferry_fetch *fetches;         /* in the order asked for */
    const ferry_report *report;         /* of the entry that ran, or before any step, of "train" */
    const ferry_tensor_report *fetched; /* the type and shape of each fetch */
    ferry_traffic traffic; /* over all parts: as counted, or before any step, as planned */
    /* The runs that the step took, or before any step, that a full batch takes. `report` is of the
     * last. Each of the others has `part_rows` rows, and in a full batch runs the entry of
     * `part_report`. */
    int64_t parts, part_rows;
    const ferry_report *part_report; /* NULL unless batches are split */
    /* This trainer's steps that loss scaling has skipped. Asking waits for the devices, so it is
     * brought up to date every 32 steps, and at the end of a run. */
    int64_t skipped_steps;
    /* What is kept of each row, so that later epochs skip the frozen part; or 0. */
    uint64_t cached_bytes;

    /* Those that ferry_trainer_run has ended. A checkpoint holds the last 10,000. */
    const ferry_epoch *epochs;
    size_t epoch_count;
    int64_t best_epoch; /* that with the least validation loss, or 0 */
    bool stopped_early; /* the last run ran out of `patience` */
    /* From the last evaluation, for each class of cross_entropy. The first has the label
     * `first_class`. */
    const ferry_class_score *class_scores;
    int64_t class_count, first_class;

    /* Where rows are sequences, those of their positions that are not padding, over all ranks. */
    int64_t positions;
    /* The lengths that training's rows are trimmed to, the longest first; or none. */
    const int64_t *buckets;
    size_t bucket_count;
} ferry_progress;

/* The trainer owns the result, and keeps it up to date. */
FERRY_API const ferry_progress *ferry_trainer_progress(const ferry_trainer *trainer);

/* Trains on the next batch, while another thread, if there may be one, prepares the one after it. A
 * loss that is not finite gives FERRY_ERROR_DATA, and so does loss scaling that has come to skip
 * most steps. */
FERRY_API ferry_status ferry_trainer_step(ferry_trainer *trainer, ferry_error *error);

/* Stores the mean loss over the test data, and the share of its labels that the model gets right,
 * which is NaN for FERRY_LOSS_MSE. Labels of -100 count in neither. Either pointer may be NULL. No
 * state changes, except that other ranks take rank 0's statistics, such as those of batch norm. */
FERRY_API ferry_status ferry_trainer_evaluate(ferry_trainer *trainer, double *loss,
                                              double *accuracy, ferry_error *error);

/* The same for the rows that `validation` holds out. */
FERRY_API ferry_status ferry_trainer_validate(ferry_trainer *trainer, double *loss,
                                              double *accuracy, ferry_error *error);
/* With `keep_best`, gives the model the weights of the best epoch, if one has ended. */
FERRY_API ferry_status ferry_trainer_restore_best(ferry_trainer *trainer, ferry_error *error);
/* Draws the epochs' losses and accuracy, as SVG. */
FERRY_API ferry_status ferry_trainer_plot(const ferry_trainer *trainer, const char *path,
                                          ferry_error *error);

/* Zero is the default for every field. */
typedef struct ferry_schedule {
    size_t struct_size;
    int64_t steps, epochs;    /* stop at their sum, from the start of training; 0 takes no step */
    const char *checkpoint;   /* saved in the background as the run goes, and at its end */
    int64_t checkpoint_every; /* in steps; else after each epoch at which no save is under way */
    const ferry_metadata *metadata; /* checked before the first step; read anew at each save */
    size_t metadata_count;
    /* Called after each step. To save and stop early, as on a signal, return false. */
    bool (*after_step)(void *context, const ferry_progress *progress);
    void *context;
    /* Without it, the run is refused if the checkpoint exists, unless it is just as this trainer
     * last saved or resumed it. */
    bool overwrite;
    /* The caller's lock on the checkpoint, which may be from before a resume. Without it, the run
     * holds one of its own. */
    const ferry_lock *lock;
    int64_t patience; /* stop after so many epochs with no lower validation loss */
    const char
        *log; /* a CSV file that gains a row after each epoch; a resumed run goes on with it */
} ferry_schedule;

#define FERRY_SCHEDULE(...) ((ferry_schedule){.struct_size = sizeof(ferry_schedule), __VA_ARGS__})

/* Steps until the schedule ends, and waits for all queued work and the last save. After a failure,
 * the checkpoint is the last one that was saved whole. With no step left to take, it saves only if
 * the file does not exist. If loss scaling has skipped every step since the start of training, the
 * result is FERRY_ERROR_DATA, unless `after_step` stopped the run. */
FERRY_API ferry_status ferry_trainer_run(ferry_trainer *trainer, const ferry_schedule *schedule,
                                         ferry_error *error);

/* Takes up the state and the position in the data from a checkpoint of ferry_trainer_run. Where
 * the file does not exist, it succeeds and does nothing. A file that is damaged or does not match
 * is an error that says why, and changes nothing.
 *
 * These must match: the model; the variables' names, types and shapes; which of them train; the
 * training data and its preparation; the loss; the optimizer's algorithm; the batch; the seed; and
 * `no_shuffle`. The learning rate comes back as it was saved, unless this trainer was given
 * another than the saved run began with. Any other setting of an optimizer that it was given takes
 * effect, with a warning if it differs. If it was given none, such a difference is an error. */
FERRY_API ferry_status ferry_trainer_resume(ferry_trainer *trainer, const char *path,
                                            ferry_error *error);

/* Replaces the algorithm and the settings in `optimizer` with those of the run that saved the
 * checkpoint, if there is one. Call it before ferry_trainer_create, and then change what is to
 * change. With `ranks` it is collective, and rank 0 reads the file. `hooks` may be NULL too. */
FERRY_API ferry_status ferry_optimizer_restore(const char *path, ferry_ranks *ranks,
                                               const ferry_hooks *hooks, ferry_optimizer *optimizer,
                                               ferry_error *error);

#ifdef __cplusplus
}
#endif

#endif
