/* The commands. Each returns the exit status. */
#ifndef FERRY_CLI_COMMANDS_H
#define FERRY_CLI_COMMANDS_H

#include "cli/arguments.h"

int command_devices(const arguments *arguments);
int command_plan(const arguments *arguments);
int command_train(const arguments *arguments);
int command_run(const arguments *arguments);
int command_bench(const arguments *arguments);
int command_check(const arguments *arguments);
int command_conform(const arguments *arguments);

#endif
