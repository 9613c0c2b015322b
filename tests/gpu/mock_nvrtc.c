/* The mock NVRTC. It runs in the project's root. */
#include "devices/cuda/api.h"
#include "tests/gpu/mock_cuda.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* NOLINTNEXTLINE(bugprone-macro-parentheses): the parameters bring their own */
#define DECLARE(name, suffix, parameters) FERRY_API cuda_enum name##suffix parameters;
NVRTC_FUNCTIONS(DECLARE)

extern mock_cuda_state mock_cuda;

enum {
    INVALID = 3,
    NOT_COMPILED = 6,
    LONGEST_PATH = 4096
};

struct _nvrtcProgram { /* NOLINT(bugprone-reserved-identifier): NVIDIA's */
    const char *source;
    mock_image *image;
};

cuda_enum nvrtcVersion(int *major, int *minor) {
    *major = NEWEST_CUDA;
    *minor = 0;
    return 0;
}

cuda_enum nvrtcGetNumSupportedArchs(int *count) {
    *count = 2;
    return 0;
}

cuda_enum nvrtcGetSupportedArchs(int *architectures) {
    architectures[0] = 75;
    architectures[1] = 80;
    return 0;
}

cuda_enum nvrtcCreateProgram(nvrtc_program *program, const char *source, const char *name,
                             int header_count, const char *const *headers,
                             const char *const *header_names) {
    if (!name || header_count || headers || header_names) {
        return INVALID;
    }
    *program = calloc(1, sizeof **program);
    (*program)->source = source;
    mock_cuda.live++;
    return 0;
}

cuda_enum nvrtcDestroyProgram(nvrtc_program *program) {
    free((*program)->image);
    free(*program);
    mock_cuda.live--;
    return 0;
}

static bool write_source(const char *path, const char *source) {
    FILE *file = fopen(path, "w");
    if (!file) {
        return false;
    }
    (void)fprintf(file, "#include \"tests/gpu/mock_device.hpp\"\n%s", source);
    const char *const mark = "#define NAME ";
    for (const char *at = strstr(source, mark); at; at = strstr(at, mark)) {
        at += strlen(mark);
        (void)fprintf(file, "LAUNCHER(%.*s)\n", (int)strcspn(at, "\n"), at);
    }
    return fclose(file) == 0;
}

static mock_image *read_image(const char *path) {
    FILE *file = fopen(path, "rb");
    if (!file) {
        return NULL;
    }
    (void)fseek(file, 0, SEEK_END);
    size_t size = (size_t)ftell(file);
    rewind(file);
    mock_image *image = malloc(sizeof *image + size);
    *image = (mock_image){MOCK_MAGIC, fread(image + 1, 1, size, file)};
    (void)fclose(file);
    return image;
}

cuda_enum nvrtcCompileProgram(nvrtc_program program, int option_count, const char *const *options) {
    char source[LONGEST_PATH], object[LONGEST_PATH], command[3 * LONGEST_PATH];
    (void)snprintf(source, sizeof source, "%s/kernels-%d.cpp", mock_cuda.folder, getpid());
    (void)snprintf(object, sizeof object, "%s/kernels-%d.so", mock_cuda.folder, getpid());
    (void)snprintf(command, sizeof command,
                   "c++ -w -I. -ffp-contract=off -shared -fPIC '%s' -o '%s'", source, object);
    mock_cuda.compilations++;
    const char *target =
        mock_cuda.architecture < 80 ? "--gpu-architecture=sm_75" : "--gpu-architecture=sm_80";
    if (option_count != 2 || strcmp(options[1], target) != 0) {
        return INVALID;
    }
    if (write_source(source, program->source) && system(command) == 0) {
        program->image = read_image(object);
    }
    (void)unlink(source);
    (void)unlink(object);
    return program->image ? 0 : NOT_COMPILED;
}

static const char build_log[] = "a remark\nerror: the C++ compiler\ndid not build it";

cuda_enum nvrtcGetProgramLogSize(nvrtc_program program, size_t *size) {
    *size = sizeof build_log;
    return program ? 0 : INVALID;
}

cuda_enum nvrtcGetProgramLog(nvrtc_program program, char *text) {
    memcpy(text, build_log, sizeof build_log);
    return program ? 0 : INVALID;
}

cuda_enum nvrtcGetCUBINSize(nvrtc_program program, size_t *size) {
    *size = sizeof *program->image + program->image->size;
    return 0;
}

cuda_enum nvrtcGetCUBIN(nvrtc_program program, char *image) {
    memcpy(image, program->image, sizeof *program->image + program->image->size);
    return 0;
}

cuda_enum nvrtcGetPTXSize(nvrtc_program program, size_t *size) {
    return nvrtcGetCUBINSize(program, size);
}

cuda_enum nvrtcGetPTX(nvrtc_program program, char *image) {
    return nvrtcGetCUBIN(program, image);
}
