/* From bytes to messages. protobuf-c recurses without a limit, and allocates hundreds of bytes for
 * a field that takes two, so the nesting and the number of fields are checked first. It also copies
 * all that it reads, so it is given an outline of the file, without the elements of large tensors.
 */
#include "formats/mistaken.h"
#include "formats/onnx/model.h"

#include <string.h>

enum wire_type {
    WIRE_VARINT = 0,
    WIRE_FIXED64 = 1,
    WIRE_BYTES = 2,
    WIRE_FIXED32 = 5
};

typedef struct cursor {
    const uint8_t *next, *end;
} cursor;

static bool read_varint(cursor *cursor, uint64_t *number) {
    *number = 0;
    for (int shift = 0; shift < 64 && cursor->next < cursor->end; shift += 7) {
        uint8_t byte = *cursor->next++;
        *number |= (uint64_t)(byte & 0x7f) << shift;
        if (byte < 0x80) {
            return true;
        }
    }
    return false;
}

static bool read_field(cursor *message, uint64_t *key, cursor *payload) {
    if (!read_varint(message, key) || *key >> 3 == 0 || *key > UINT32_MAX) {
        return false;
    }
    uint64_t size = 0;
    switch (*key & 7) {
    case WIRE_VARINT:
        return read_varint(message, &size);
    case WIRE_FIXED64:
        size = 8;
        break;
    case WIRE_FIXED32:
        size = 4;
        break;
    case WIRE_BYTES:
        if (!read_varint(message, &size)) {
            return false;
        }
        break;
    default:
        return false;
    }
    if (size > (uint64_t)(message->end - message->next)) {
        return false;
    }
    *payload = (cursor){message->next, message->next + size};
    message->next += size;
    return true;
}

static ferry_status fail_damaged(ferry_error *error) {
    return FAIL(error, FERRY_ERROR_FILE, "not an ONNX model, or truncated or damaged");
}

typedef struct decoding {
    mapped_file *holder;
    size_t field_count;
    const uint8_t *forgotten; /* the pages before it have been dropped */
    uint8_t *outline;         /* NULL while it is measured */
    size_t outline_size, room;
} decoding;

enum {
    MOST_RESIDENT = 4 << 20,
    LENGTH_SIZE = 5 /* of a varint that is padded to hold any length */
};

static void forget_before(decoding *work, const uint8_t *place) {
    if (place - work->forgotten > MOST_RESIDENT) {
        mapped_file_forget(work->holder, work->forgotten, (size_t)(place - work->forgotten));
        work->forgotten = place;
    }
}

static const ProtobufCMessageDescriptor *message_in(const ProtobufCMessageDescriptor *kind,
                                                    uint64_t key, bool *repeated) {
    const ProtobufCFieldDescriptor *field =
        protobuf_c_message_descriptor_get_field(kind, (unsigned)(key >> 3));
    *repeated = field && field->label == PROTOBUF_C_LABEL_REPEATED;
    return field && field->type == PROTOBUF_C_TYPE_MESSAGE ? field->descriptor : NULL;
}

static ferry_status check_message(decoding *work, const ProtobufCMessageDescriptor *kind,
                                  cursor message, int depth, ferry_error *error) {
    if (depth > MAX_MESSAGE_DEPTH) {
        return FAIL_UNSUPPORTED(error, "messages nest more than %d deep", MAX_MESSAGE_DEPTH);
    }
    uint64_t seen = 0;
    while (message.next < message.end) {
        uint64_t key = 0;
        cursor payload = {NULL, NULL};
        forget_before(work, message.next);
        if (!read_field(&message, &key, &payload) ||
            (kind == &onnx__tensor__descriptor && key >> 3 == FIELD_ORIGIN)) {
            return fail_damaged(error);
        }
        if (++work->field_count > MAX_MESSAGE_FIELDS) {
            return FAIL_UNSUPPORTED(error, "it has more than %d fields", MAX_MESSAGE_FIELDS);
        }
        bool repeated = false;
        const ProtobufCMessageDescriptor *inner = message_in(kind, key, &repeated);
        if (!inner) {
            continue;
        }
        /* No writer repeats a single message, and merging the copies would take quadratic time. */
        uint64_t bit = repeated ? 0 : UINT64_C(1) << (key >> 3);
        if ((key & 7) != WIRE_BYTES || (seen & bit)) {
            return fail_damaged(error);
        }
        seen |= bit;
        TRY(check_message(work, inner, payload, depth + 1, error));
    }
    return FERRY_OK;
}

/* ---- The outline, of a message that has been checked ---- */

static void put_bytes(decoding *work, const void *bytes, size_t size) {
    if (work->outline_size + size <= work->room && work->outline) {
        memcpy(work->outline + work->outline_size, bytes, size);
    }
    work->outline_size += size;
}

static void put_padded(decoding *work, uint64_t number) {
    uint8_t bytes[LENGTH_SIZE];
    for (size_t at = 0; at < LENGTH_SIZE; at++) {
        bytes[at] = (uint8_t)((number >> 7 * at & 0x7f) | (at + 1 < LENGTH_SIZE ? 0x80 : 0));
    }
    put_bytes(work, bytes, sizeof bytes);
}

/* Where the one field starts that holds all of a tensor's elements as they lie in memory; or NULL.
 */
static const uint8_t *find_elements(cursor tensor) {
    const uint8_t *found = NULL;
    size_t count = 0;
    uint64_t key = 0;
    for (cursor payload = {0}, rest = tensor; read_field(&rest, &key, &payload); tensor = rest) {
        uint64_t field = key >> 3;
        ptrdiff_t unit = field == FIELD_DOUBLES  ? 8
                         : field == FIELD_FLOATS ? 4
                                                 : field == FIELD_RAW;
        count += unit > 0;
        if (unit && (key & 7) == WIRE_BYTES && (payload.end - payload.next) % unit == 0) {
            found = tensor.next;
        }
    }
    return count == 1 ? found : NULL;
}

static void put_message(decoding *work, const ProtobufCMessageDescriptor *kind, cursor message) {
    const uint8_t *elements = kind == &onnx__tensor__descriptor ? find_elements(message) : NULL;
    while (message.next < message.end) {
        const uint8_t *start = message.next;
        uint64_t key = 0;
        cursor payload = {NULL, NULL};
        bool repeated = false;
        forget_before(work, start);
        if (!read_field(&message, &key, &payload)) {
            return;
        }
        const ProtobufCMessageDescriptor *inner = message_in(kind, key, &repeated);
        size_t size = (size_t)(payload.end - payload.next);
        if (size < LEAST_LEFT_IN_FILE || (!inner && start != elements)) {
            put_bytes(work, start, (size_t)(message.next - start));
        } else if (inner) {
            put_padded(work, key);
            decoding length = *work;
            put_padded(work, 0);
            put_message(work, inner, payload);
            put_padded(&length, work->outline_size - length.outline_size - LENGTH_SIZE);
        } else {
            tensor_origin origin = {work->holder, payload.next, size, (unsigned)(key >> 3)};
            put_padded(work, FIELD_ORIGIN << 3 | WIRE_BYTES);
            put_padded(work, sizeof origin);
            put_bytes(work, &origin, sizeof origin);
        }
    }
}

static ferry_status make_outline(decoding *work, const ferry_hooks *hooks, cursor whole,
                                 ferry_error *error) {
    work->forgotten = whole.next;
    put_message(work, &onnx__model__descriptor, whole);
    *work = (decoding){work->holder, .forgotten = whole.next, .room = work->outline_size,
                       .outline = heap_allocate(hooks, work->outline_size)};
    if (!work->outline) {
        return FAIL_MEMORY(error);
    }
    put_message(work, &onnx__model__descriptor, whole);
    /* The sizes differ only if the file is being rewritten, which its reader then reports. */
    work->outline_size = work->outline_size == work->room ? work->room : 0;
    return FERRY_OK;
}

/* ---- Messages ---- */

static void *allocate_in_zone(void *zone, size_t size) {
    return zone_allocate(zone, size, 1);
}

static void leave_in_zone(void *zone, void *memory) {
    (void)zone;
    (void)memory;
}

ferry_status onnx_decode(ferry_onnx *model, mapped_file *holder, const void *bytes, size_t size,
                         ferry_error *error) {
    if (size > MAX_FILE_SIZE) {
        return FAIL_UNSUPPORTED(error, "an ONNX file is under 2 GiB; larger models keep their "
                                       "weights as external data");
    }
    if (size == 0) {
        return FAIL(error, FERRY_ERROR_FILE, "the file is empty");
    }
    const char *mistake = mistaken_file(bytes, size);
    if (mistake) {
        return FAIL(error, FERRY_ERROR_FILE, "the file is %s", mistake);
    }
    cursor whole = {bytes, (const uint8_t *)bytes + size};
    decoding work = {holder, .forgotten = bytes};
    TRY(check_message(&work, &onnx__model__descriptor, whole, 0, error));
    if (holder) {
        TRY(make_outline(&work, &model->hooks, whole, error));
    }
    ProtobufCAllocator allocator = {allocate_in_zone, leave_in_zone, &model->zone};
    model->file = holder ? onnx__model__unpack(&allocator, work.outline_size, work.outline)
                         : onnx__model__unpack(&allocator, size, bytes);
    heap_free(&model->hooks, work.outline);
    if (model->zone.failed) {
        return FAIL_MEMORY(error);
    }
    return model->file && model->file->graph ? FERRY_OK : fail_damaged(error);
}
