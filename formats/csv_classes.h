/* Numbering labels that are words. */
#ifndef FERRY_FORMATS_CSV_CLASSES_H
#define FERRY_FORMATS_CSV_CLASSES_H

#include "base/map.h"
#include "formats/array.h"
#include "formats/csv_text.h"

typedef struct csv_class {
    csv_cell word;
    size_t line, column; /* where it first stands */
    size_t uses;
} csv_class;

/* Start from zero. It lives in the reader's zone. */
typedef struct csv_classes {
    VECTOR(csv_class) list;
    map index;
    index_vector rows; /* each row's place in the list */
} csv_classes;

/* Takes the label of the reader's record. A word that is new must outlive the classes. */
ferry_status csv_classes_add(csv_classes *classes, csv_reader *reader, csv_cell word,
                             size_t column);
/* For a lone column of words: drops the title and heading, if it seems to have them. */
void csv_classes_drop_heading(csv_classes *classes, const ferry_array_options *options);
/* Makes `labels` hold each row's number, and the words. */
ferry_status csv_classes_finish(csv_classes *classes, csv_reader *reader,
                                const ferry_array_options *options, ferry_array *labels);

#endif
