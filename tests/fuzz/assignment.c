/* Any bytes are a table or an error, a table compiles or is refused, and any word can be spelled.
 */
#include "formats/assignment.h"

#include <ferry/ferry.h>

#include <stdlib.h>
#include <string.h>

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size);

static void compile_with(const ferry_assignment *table) {
    ferry_program *program = ferry_program_create(0, NULL);
    ferry_entry *entry = ferry_entry_create(program, "train");
    ferry_value x = ferry_input(entry, "x", FERRY_F32, FERRY_SHAPE(2, 3));
    ferry_output(ferry_relu(ferry_relu(ferry_dense(x, "fc1", 2))), "y");
    ferry_executor *executor = NULL;
    ferry_status status =
        ferry_compile(program, &FERRY_OPTIONS(.devices = "cpu", .threads = 1, .assignment = table),
                      &executor, NULL);
    if (status != FERRY_OK && status != FERRY_ERROR_PLACEMENT) {
        abort();
    }
    ferry_executor_destroy(executor);
    ferry_program_destroy(program);
}

static void spell_and_read(const uint8_t *bytes, size_t size) {
    zone zone = {0};
    const char *word = zone_format(&zone, "%.*s", (int)size, size ? (const char *)bytes : "");
    text_buffer spelled = {0};
    assignment_spell(&zone, word, &spelled);
    const char *line = zone_format(&zone, "node %.*s cpu", (int)spelled.count, spelled.items);
    ferry_assignment *table = NULL;
    if (ferry_assignment_parse(line, strlen(line), NULL, &table, NULL) != FERRY_OK ||
        table->requests.count != 1 || strcmp(table->requests.items[0].pattern, word) != 0) {
        abort();
    }
    ferry_assignment_destroy(table);
    zone_release(&zone);
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size) {
    ferry_assignment *table = NULL;
    if (ferry_assignment_parse(bytes, size, NULL, &table, NULL) == FERRY_OK) {
        compile_with(table);
    }
    ferry_assignment_destroy(table);
    spell_and_read(bytes, size);
    return 0;
}
