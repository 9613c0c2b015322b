/* The files beside a model that say how its images are prepared. Each input is tried as both. */
#include "formats/onnx/photos.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size);

static void write_file(const char *path, const void *bytes, size_t size) {
    FILE *file = fopen(path, "wb");
    if (!file || fwrite(bytes, 1, size, file) != size || fclose(file) != 0) {
        abort();
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size) {
    static const char *const names[] = {"preprocessor_config.json", "config.json"};
    /* A graph that gives its one input, "x", as its output. */
    static const char graph[] = "\x3a\x16\x5a\x09\x0a\x01x\x12\x04\x0a\x02\x08\x01"
                                "\x62\x09\x0a\x01x\x12\x04\x0a\x02\x08\x01";
    zone zone = {0};
    const char *temporary = getenv("TMPDIR");
    char *folder = mkdtemp(zone_format(&zone, "%s/ferry-XXXXXX", temporary ? temporary : "/tmp"));
    const char *model_path = zone_format(&zone, "%s/model.onnx", folder ? folder : "");
    ferry_onnx *model = NULL;
    write_file(model_path, graph, sizeof graph - 1);
    if (ferry_onnx_load(model_path, NULL, NULL, &model, NULL) != FERRY_OK) {
        abort();
    }
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        const char *path = zone_format(&zone, "%s/%s", folder, names[i]);
        const preparation *chosen = NULL;
        write_file(path, bytes, size);
        (void)onnx_choose_photo_preparation(model, "x", 3, false, &zone, &chosen, NULL);
        (void)unlink(path);
    }
    ferry_onnx_destroy(model);
    (void)unlink(model_path);
    (void)rmdir(folder ? folder : "");
    zone_release(&zone);
    return 0;
}
