/* A stand-in for a build of ONNX Runtime with CANN, which accepts any graph and builds it at the
 * first run. It passes all work to the CPU provider of the library that ORT_LIBRARY names, but
 * cannot build Sigmoid, nor Sin and Cos together. */
#include "tests/ort/late_runtime.h"

#include "devices/ort/api.h"

#include <dlfcn.h>
#include <stdlib.h>

enum {
    TABLE_LENGTH = 317, /* of release 1.23, at least */
    CREATE_STATUS = 0,
    MOST_BROKEN = 64
};

/* NOLINTNEXTLINE(bugprone-macro-parentheses): a name takes none */
#define SLOT(slot, result, name, parameters) SLOT_##name = (slot),
enum {
    ORT_FUNCTIONS(SLOT)
};

typedef void (*any_function)(void);

typedef struct entrance {
    const any_function *(*table)(uint32_t version);
    const char *(*version)(void);
} entrance;

FERRY_API late_record late_runtime;
FERRY_API const entrance *OrtGetApiBase(void);

static const any_function *real;
static const entrance *real_entrance;
static OrtSession *broken[MOST_BROKEN];

#define REAL(name) ((__typeof__(((ort_api *)0)->name))real[SLOT_##name])

static OrtStatus *failure(const char *message) {
    return ((OrtStatus * (*)(int, const char *)) real[CREATE_STATUS])(1, message);
}

static OrtStatus *succeed(void) {
    return NULL;
}

/* ---- The provider ---- */

static OrtStatus *list_providers(char ***names, int *count) {
    static char *list[] = {"CANNExecutionProvider", "CPUExecutionProvider"};
    *names = list;
    *count = 2;
    return NULL;
}

static OrtStatus *update_options(OrtCANNProviderOptions *options, const char *const *keys,
                                 const char *const *values, size_t count) {
    (void)options;
    late_runtime.subgraphs = false;
    for (size_t at = 0; at < count; at++) {
        if (strcmp(keys[at], "enable_cann_subgraph") == 0) {
            if (late_runtime.is_old) {
                return failure("an unknown option");
            }
            late_runtime.subgraphs = strcmp(values[at], "1") == 0;
        }
    }
    return NULL;
}

static OrtStatus *add_entry(OrtSessionOptions *options, const char *key, const char *value) {
    return strstr(key, "fallback") ? NULL : REAL(AddSessionConfigEntry)(options, key, value);
}

static OrtStatus *name_memory(const char *name, OrtAllocatorType allocator, int ordinal,
                              OrtMemType type, OrtMemoryInfo **memory) {
    (void)name;
    return REAL(CreateMemoryInfo)("Cpu", allocator, ordinal, type, memory);
}

static OrtStatus *set_threads(OrtThreadingOptions *options, int count) {
    late_runtime.threads = count;
    return REAL(SetGlobalIntraOpNumThreads)(options, count);
}

/* ---- Sessions ---- */

static OrtSession **find(const OrtSession *session) {
    for (OrtSession **at = broken; at < broken + MOST_BROKEN; at++) {
        if (*at == session) {
            return at;
        }
    }
    return NULL;
}

static OrtStatus *create(const OrtEnv *environment, const void *model, size_t size,
                         const OrtSessionOptions *options, OrtSession **session) {
    OrtStatus *result = REAL(CreateSessionFromArray)(environment, model, size, options, session);
    if (!result && (memmem(model, size, "Sigmoid", 7) ||
                    (memmem(model, size, "Sin", 3) && memmem(model, size, "Cos", 3)))) {
        *find(NULL) = *session;
    }
    return result;
}

static OrtStatus *run(OrtSession *session, const OrtRunOptions *options,
                      const OrtIoBinding *binding) {
    return find(session) ? failure("the graph cannot be built")
                         : REAL(RunWithBinding)(session, options, binding);
}

static void release(OrtSession *session) {
    if (find(session)) {
        *find(session) = NULL;
    }
    REAL(ReleaseSession)(session);
}

/* ---- The table ---- */

static const any_function *give_table(uint32_t version) {
    static any_function table[TABLE_LENGTH];
    real = real_entrance->table(version);
    memcpy((void *)table, (const void *)real, sizeof table);
    table[SLOT_GetAvailableProviders] = (any_function)list_providers;
    table[SLOT_ReleaseAvailableProviders] = table[SLOT_CreateCANNProviderOptions] =
        table[SLOT_ReleaseCANNProviderOptions] =
            table[SLOT_SessionOptionsAppendExecutionProvider_CANN] = (any_function)succeed;
    table[SLOT_UpdateCANNProviderOptions] = (any_function)update_options;
    table[SLOT_AddSessionConfigEntry] = (any_function)add_entry;
    table[SLOT_CreateMemoryInfo] = (any_function)name_memory;
    table[SLOT_SetGlobalIntraOpNumThreads] = (any_function)set_threads;
    table[SLOT_CreateSessionFromArray] = (any_function)create;
    table[SLOT_RunWithBinding] = (any_function)run;
    table[SLOT_ReleaseSession] = (any_function)release;
    return table;
}

const entrance *OrtGetApiBase(void) {
    static entrance own = {give_table, NULL};
    const entrance *(*enter)(void) = NULL;
    void *symbol = dlsym(dlopen(getenv("ORT_LIBRARY"), RTLD_NOW), "OrtGetApiBase");
    memcpy((void *)&enter, (void *)&symbol, sizeof symbol);
    real_entrance = enter();
    own.version = real_entrance->version;
    return &own;
}
