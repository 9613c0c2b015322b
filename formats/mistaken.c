#include "formats/mistaken.h"

#include <stdbool.h>
#include <string.h>
#include <strings.h>

static bool starts_with(const void *start, size_t size, const char *text) {
    return size >= strlen(text) && strncasecmp(start, text, strlen(text)) == 0;
}

/* torch.save writes a zip archive whose first member is a pickle, and paddle.save a bare pickle. */
static bool is_pickled(const unsigned char *start, size_t size) {
    if (starts_with(start, size, "PK\3\4")) {
        return memmem(start, size, "/data.pkl", strlen("/data.pkl")) != NULL;
    }
    return size >= 2 && start[0] == 0x80 && start[1] >= 2 && start[1] <= 5;
}

const char *mistaken_file(const void *start, size_t size) {
    size = size < MISTAKEN_START_SIZE ? size : MISTAKEN_START_SIZE;
    if (starts_with(start, size, "version https://git-lfs.")) {
        return "a Git LFS pointer, not the file itself; run git lfs pull";
    }
    if (starts_with(start, size, "<!doctype html") || starts_with(start, size, "<html")) {
        return "a web page; download the file itself";
    }
    if (starts_with(start, size, "PAR1\x15") || (size >= 8 && !memcmp(start, "ARROW1\0", 8))) {
        return "in Parquet's or Arrow's format; save it as JSON Lines, as to_json does in datasets";
    }
    if (is_pickled(start, size)) {
        return "pickled, as by torch.save or paddle.save; export a model as ONNX, weights as "
               "safetensors, and data as .npy";
    }
    return NULL;
}

ferry_status fail_mistaken(const source *source, const char *otherwise, ferry_error *error) {
    unsigned char start[MISTAKEN_START_SIZE];
    size_t size = source->size < sizeof start ? (size_t)source->size : sizeof start;
    TRY(source_read(source, 0, start, size, error));
    const char *mistake = mistaken_file(start, size);
    return FAIL(error, FERRY_ERROR_FILE, "%s is %s", source->path, mistake ? mistake : otherwise);
}
