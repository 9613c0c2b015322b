/* The table of commands and flags, which drives both the parser and the help. */
#ifndef FERRY_CLI_FLAGS_H
#define FERRY_CLI_FLAGS_H

#include "cli/arguments.h"
#include "cli/output.h"

typedef struct command_info {
    const char *name;
    const char *summary;
    const char *usage; /* what follows the name */
} command_info;

extern const command_info command_table[COMMAND_COUNT];

/* The type of the flag's member of `arguments`. */
typedef enum flag_kind {
    FLAG_SWITCH,   /* bool */
    FLAG_TEXT,     /* const char * */
    FLAG_LIST,     /* char *: all of its values, with commas between */
    FLAG_REPEATED, /* word_list */
    FLAG_FILES,    /* word_list, which the words after the flag's value also join */
    FLAG_LIMIT,    /* limit_list */
    FLAG_CHOICE,   /* int: the place of the value among the words of `value` */
    FLAG_COUNT,    /* int64_t, from 0 */
    FLAG_POSITIVE, /* int64_t, from 1 */
    FLAG_REAL      /* double, from 0 */
} flag_kind;

typedef struct flag {
    const char *name;
    const char *value; /* for the help; a choice has its words here, with '|' between */
    flag_kind kind;
    size_t offset;
    const char *help;
} flag;

/* Its `value`, in full. */
words flag_value(const flag *flag);

typedef struct flag_group {
    const char *title;
    unsigned commands; /* a bit for each that takes these flags */
    const flag *flags; /* until one with no name */
} flag_group;

/* Until one with no title. */
extern const flag_group flag_groups[];

void print_help(void);
void print_command_help(command command);

#endif
