/* What the reader and the writer of assignment tables share. */
#ifndef FERRY_FORMATS_ASSIGNMENT_H
#define FERRY_FORMATS_ASSIGNMENT_H

#include "scheduler/pins.h"

#include <ferry/assignment.h>

/* docs/assignment.md states these. */
enum {
    ASSIGNMENT_VERSION = 1, /* also of a file that gives none */
    MAX_ASSIGNMENT_SIZE = 256 << 20
};

typedef VECTOR(char) text_buffer;

/* Appends a word in a form that the reader gives back unchanged, whatever its bytes. */
void assignment_spell(zone *zone, const char *word, text_buffer *text);

#endif
