/* A zone owns many small allocations and frees them together. It remembers a failure, so code may
 * make several allocations and test `failed` once before it uses them. */
#ifndef FERRY_BASE_ZONE_H
#define FERRY_BASE_ZONE_H

#include "base/hooks.h"

/* Start from {.hooks = hooks}. The hooks must outlive the zone. */
typedef struct zone {
    const ferry_hooks *hooks;
    struct zone_block *blocks;
    struct zone_block *outgrown; /* large arrays that vectors have left */
    char *next;
    size_t left;
    size_t shared_size; /* of all blocks that hold small allocations */
    bool failed;
} zone;

/* Frees everything. The zone may be used again. */
void zone_release(zone *zone);
/* Takes over all that `other` holds, which has the same hooks, and leaves it empty. */
void zone_adopt(zone *zone, struct zone *other);
/* Adds up a measure of each of its blocks. */
uint64_t zone_sum(const zone *zone, size_t (*measure)(void *bytes, size_t size));
/* Frees one large allocation early. It does nothing for a small one, or for foreign memory. */
void zone_discard(zone *zone, const void *memory, size_t size);
/* Frees the large arrays that vectors have outgrown. Until then a pointer into one stays readable.
 */
void zone_trim(zone *zone);

/* Each gives memory aligned for any scalar, or NULL. A size of 0 still gives a pointer. */
void *zone_allocate(zone *zone, size_t count, size_t size); /* zeroed */
void *zone_copy(zone *zone, const void *data, size_t size);
char *zone_string(zone *zone, const char *text);
char *zone_format(zone *zone, const char *format, ...) PRINTF_LIKE(2);
/* `count` indices, each -1. */
int32_t *zone_indices(zone *zone, size_t count);

#define ZONE_ARRAY(zone, type, count) ((type *)zone_allocate((zone), (count), sizeof(type)))

/* A growing array in a zone; start from zero. Growing moves the items. */
#define VECTOR(type)                                                                               \
    struct {                                                                                       \
        type *items; /* NOLINT(bugprone-macro-parentheses): a type takes none */                   \
        size_t count, capacity;                                                                    \
    }

/* Appends one item, and yields false when out of memory. Evaluates `vector` more than once. */
#define VECTOR_PUSH(zone, vector, ...)                                                             \
    (((vector)->count < (vector)->capacity ||                                                      \
      zone_grow((zone), &(vector)->items, &(vector)->capacity, sizeof *(vector)->items)) &&        \
     ((vector)->items[(vector)->count] = (__VA_ARGS__), (vector)->count++, true))

/* Makes it a new vector of so many zeroed items, or of none when out of memory. */
#define VECTOR_CREATE(zone, vector, length)                                                        \
    ((vector)->items = zone_allocate((zone), (length), sizeof *(vector)->items),                   \
     (vector)->count = (vector)->capacity = (vector)->items ? (length) : 0)

/* Empties it, and frees its items as zone_discard does. */
#define VECTOR_DISCARD(zone, vector)                                                               \
    (zone_discard((zone), (vector)->items, (vector)->capacity * sizeof *(vector)->items),          \
     (vector)->items = NULL, (vector)->count = (vector)->capacity = 0)

/* For VECTOR_PUSH. `items` points to the array's pointer. */
bool zone_grow(zone *zone, void *items, size_t *capacity, size_t item_size);

typedef VECTOR(int32_t) index_vector;

#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))

#endif
