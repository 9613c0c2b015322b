/* The flags for adapters, and their files. */
#ifndef FERRY_CLI_ADAPTERS_H
#define FERRY_CLI_ADAPTERS_H

#include "cli/session.h"

/* Fills in `lora` and returns it, or returns NULL where the run has no adapters. */
const ferry_lora *adapters_options(const arguments *given, ferry_lora *lora);
/* A line of the summary, if there are any. */
void print_adapters(const session *session);

#endif
