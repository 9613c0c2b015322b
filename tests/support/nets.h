/* The built-in models as plain programs, fed with seeded numbers. */
#ifndef FERRY_TESTS_SUPPORT_NETS_H
#define FERRY_TESTS_SUPPORT_NETS_H

#include "models/models.h"
#include "tests/support/setups.h"

/* An entry "train" with the model's inputs, "labels", and the output "loss". */
ferry_program *net_create(const builtin *model, ferry_algorithm algorithm,
                          const ferry_hooks *hooks);
/* The numbers fed depend on `step` alone. */
ferry_status net_try_step(ferry_executor *executor, int step, float *loss, ferry_error *error);
float net_step(ferry_executor *executor, int step);

#endif
