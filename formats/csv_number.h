/* Numbers as people write them, read with no regard to the locale. */
#ifndef FERRY_FORMATS_CSV_NUMBER_H
#define FERRY_FORMATS_CSV_NUMBER_H

#include "formats/csv_text.h"

/* `decimal` is '.' or ','. The other, a space or an apostrophe may stand between thousands. TRUE
 * and FALSE are 1 and 0. False for anything else, and for a number too large for a double. */
bool csv_number(csv_cell cell, char decimal, double *number);
/* Whether it is a number with either decimal mark. */
bool csv_is_number(csv_cell cell);

#endif
