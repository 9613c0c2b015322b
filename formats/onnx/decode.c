/* From bytes to messages. protobuf-c recurses without a limit, and allocates hundreds of bytes for
 * a field that takes two, so the nesting and the number of fields are checked first. */
#include "formats/mistaken.h"
#include "formats/onnx/model.h"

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

static ferry_status check_message(const ProtobufCMessageDescriptor *kind, cursor message, int depth,
                                  size_t *field_count, ferry_error *error) {
    if (depth > MAX_MESSAGE_DEPTH) {
        return FAIL_UNSUPPORTED(error, "messages nest more than %d deep", MAX_MESSAGE_DEPTH);
    }
    uint64_t seen = 0;
    while (message.next < message.end) {
        uint64_t key = 0;
        cursor payload = {NULL, NULL};
        if (!read_field(&message, &key, &payload)) {
            return fail_damaged(error);
        }
        if (++*field_count > MAX_MESSAGE_FIELDS) {
            return FAIL_UNSUPPORTED(error, "it has more than %d fields", MAX_MESSAGE_FIELDS);
        }
        const ProtobufCFieldDescriptor *field =
            protobuf_c_message_descriptor_get_field(kind, (unsigned)(key >> 3));
        if (!field || field->type != PROTOBUF_C_TYPE_MESSAGE) {
            continue;
        }
        /* No writer repeats a single message, and merging the copies would take quadratic time. */
        uint64_t bit = field->label == PROTOBUF_C_LABEL_REPEATED ? 0 : UINT64_C(1) << field->id;
        if ((key & 7) != WIRE_BYTES || (seen & bit)) {
            return fail_damaged(error);
        }
        seen |= bit;
        TRY(check_message(field->descriptor, payload, depth + 1, field_count, error));
    }
    return FERRY_OK;
}

static void *allocate_in_zone(void *zone, size_t size) {
    return zone_allocate(zone, size, 1);
}

static void leave_in_zone(void *zone, void *memory) {
    (void)zone;
    (void)memory;
}

ferry_status onnx_decode(ferry_onnx *model, const void *bytes, size_t size, ferry_error *error) {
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
    size_t field_count = 0;
    cursor whole = {bytes, (const uint8_t *)bytes + size};
    TRY(check_message(&onnx__model__descriptor, whole, 0, &field_count, error));
    ProtobufCAllocator allocator = {allocate_in_zone, leave_in_zone, &model->zone};
    model->file = onnx__model__unpack(&allocator, size, bytes);
    if (model->zone.failed) {
        return FAIL_MEMORY(error);
    }
    return model->file && model->file->graph ? FERRY_OK : fail_damaged(error);
}
