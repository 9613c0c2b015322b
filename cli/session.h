/* From the command line to a trainer: what plan, train and bench share. */
#ifndef FERRY_CLI_SESSION_H
#define FERRY_CLI_SESSION_H

#include "cli/arguments.h"
#include "cli/output.h"
#include "models/models.h"

/* The training or the test data, as files. */
typedef struct data_files {
    /* In the order of the model's. One that is NULL comes from an earlier one's file. */
    ferry_array *inputs[MAX_REPEATS];
    const ferry_array *fed[MAX_REPEATS]; /* to each of them */
    ferry_array *label_file;             /* NULL where an input's file holds the labels */
    ferry_dataset dataset;
    ferry_text_counts text; /* for a language model */
} data_files;

typedef struct session {
    const arguments *arguments;
    const builtin *builtin; /* or else `language`, or else `onnx` */
    ferry_language *language;
    sized_model sized; /* of either of those two */
    ferry_onnx *onnx;
    ferry_array *folder; /* of --data, from before the model is loaded until `data` takes it */
    data_files data, test;
    ferry_optimizer optimizer;
    ferry_trainer *trainer;
    double compile_ms; /* from the loaded model to the first step being ready */
} session;

/* Opens the model and the data, compiles, loads --weights, calls `use`, and frees it all. Returns
 * the exit status. */
int with_session(const arguments *arguments, ferry_status (*use)(session *, ferry_error *));

/* "mlp, batch 64, adam, on simnpu (simulated), cpu" */
words session_words(const session *session);

/* data_files.c. `like` is the training data when opening the test data, and otherwise NULL. */
ferry_status data_files_open(session *session, const word_list *inputs, const char *labels,
                             const data_files *like, data_files *files, ferry_error *error);
/* Sets `folder`, if --data names one, since its classes decide the model's last layer. */
ferry_status data_folder_open(session *session, ferry_error *error);
void data_files_close(data_files *files);
/* Either may be NULL. */
bool same_file(const char *first, const char *second);
/* Whether it is the model, a plugin, or a file of data or labels. */
bool is_input_file(const arguments *given, const char *path);
/* Refuses to let a flag write over the model, its data or its weights. `path` may be NULL. */
ferry_status check_own_file(const arguments *given, const char *flag, const char *path,
                            ferry_error *error);

#endif
