/* A model's metadata. What is read must be written so that it reads back the same. */
#include "formats/preparation.h"

#include <stdlib.h>
#include <string.h>

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size);

/* NULL where it is refused. */
static const char *rewrite(const char *json, zone *zone) {
    preparation_list list = {0};
    text_list names = {0};
    if (preparations_read(json, zone, &list, NULL) == FERRY_OK) {
        return preparations_write(&list, zone);
    }
    return class_names_read(json, zone, &names, NULL) == FERRY_OK
               ? class_names_write((const char *const *)names.items, names.count, zone)
               : NULL;
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size) {
    zone zone = {0};
    char *json = memcpy(zone_allocate(&zone, size + 1, 1), bytes, size);
    const char *once = rewrite(json, &zone);
    const char *twice = once ? rewrite(once, &zone) : NULL;
    if ((once && (!twice || strcmp(once, twice) != 0)) ||
        !rewrite(class_names_write((const char *[]){json}, 1, &zone), &zone)) {
        abort();
    }
    zone_release(&zone);
    return 0;
}
