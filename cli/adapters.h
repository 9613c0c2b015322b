/* The flags for adapters, and their files. */
#ifndef FERRY_CLI_ADAPTERS_H
#define FERRY_CLI_ADAPTERS_H

#include "cli/session.h"

/* Fills in `lora` and returns it, or returns NULL where the run has no adapters. */
const ferry_lora *adapters_options(const arguments *given, ferry_lora *lora);
bool has_adapters(const arguments *given);
/* --weights, unless that names the adapters' folder. */
const char *weights_file(const arguments *given);
/* Whether --output is for the adapters alone. */
bool writes_adapters(const arguments *given);
/* Refuses to let a flag write a file of PEFT's folder as something else. */
ferry_status check_adapter_files(const arguments *given, ferry_error *error);
/* A line of the summary, if there are any. */
void print_adapters(const session *session);

#endif
