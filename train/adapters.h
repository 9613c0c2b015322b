/* A trainer's adapters. The calls come in this order, and do nothing where it has none. */
#ifndef FERRY_TRAIN_ADAPTERS_H
#define FERRY_TRAIN_ADAPTERS_H

#include "train/trainer.h"

/* Once the inputs are fitted: sets `adapters`, and opens any folder that they start from. */
ferry_status adapters_choose(ferry_trainer *trainer, const trained_model *model,
                             const ferry_options *options, ferry_error *error);
/* After choice_begin: has the program's dense layers take them, and its other weights be frozen. */
ferry_status adapters_begin(ferry_trainer *trainer, const ferry_training *training,
                            ferry_program *program, ferry_error *error);
/* After the compile: sets `adapted`, and adds them to the model's identity. */
ferry_status adapters_locate(ferry_trainer *trainer, const ferry_training *training,
                             ferry_error *error);
/* adapter_files.c. Gives them the folder's values, and closes it. */
ferry_status adapters_load(ferry_trainer *trainer, ferry_error *error);
/* After preparation_record: has every file of weights say what their rank and alpha are. */
ferry_status adapters_record(ferry_trainer *trainer, ferry_error *error);

#endif
