/* What a folder of photos holds, and which of its files are images. */
#ifndef FERRY_FORMATS_IMAGES_LISTING_H
#define FERRY_FORMATS_IMAGES_LISTING_H

#include "base/text.h"

/* Names, in the order of their bytes, without those that are hidden or belong to the system. */
typedef struct listing {
    text_list files, folders;
} listing;

ferry_status listing_read(const char *folder, zone *zone, listing *found, ferry_error *error);

typedef enum file_verdict {
    FILE_IMAGE,
    FILE_SUSPECT_IMAGE, /* see image_check */
    FILE_STRAY
} file_verdict;

/* A file that is meant as an image, by its name or its contents, must be one that can be read. */
ferry_status listing_judge(const char *path, const ferry_hooks *hooks, file_verdict *verdict,
                           ferry_error *error);

#endif
