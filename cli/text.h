/* The data of a language model: JSON Lines, encoded with the model's tokenizer. */
#ifndef FERRY_CLI_TEXT_H
#define FERRY_CLI_TEXT_H

#include "cli/session.h"

/* Opens --data and --test-data, and warns of the rows that were cut or left out. */
ferry_status text_files_open(session *session, ferry_error *error);

/* A line of the summary, for a language model. */
void print_text(const session *session);
/* What the file held, or null where there is none. */
json_t *json_text_counts(const data_files *files);

#endif
