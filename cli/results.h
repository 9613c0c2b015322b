/* The command's standard output, which carries its results and nothing else. */
#ifndef FERRY_CLI_RESULTS_H
#define FERRY_CLI_RESULTS_H

#include <stdio.h>

/* Vendors' libraries print on standard output, so the command moves it to a descriptor of its own,
 * and leaves standard error in its place. Any of its `words` that names it, as /dev/stdout does,
 * is changed to follow. */
void results_set_apart(int count, char **words);

FILE *results(void);
/* printf, for results. */
int print(const char *format, ...) __attribute__((format(printf, 1, 2)));

#endif
