/* Writes the tables of docs/ops.md from the descriptors, and fails when the page differs. */
#include "graph/ops/families.h"
#include "tests/support/test.h"

#include <stdio.h>
#include <stdlib.h>

#define PAGE "docs/ops.md"
#define FRESH_PAGE BUILD_DIRECTORY "/ops.md"
#define MARKER "from the descriptors. -->\n"

/* Writes the items of a list, with commas between. */
typedef struct list_writer {
    FILE *file;
    const char *separator;
} list_writer;

static void PRINTF_LIKE(2) write_item(list_writer *list, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    (void)fputs(list->separator, list->file);
    (void)vfprintf(list->file, format, arguments);
    va_end(arguments);
    list->separator = ", ";
}

static void write_attributes(FILE *file, const op_descriptor *op) {
    static const char *const kinds[] = {"integer", "real", "list"};
    list_writer list = {file, "<br>Attributes: "};
    for (size_t index = 0; index < op_attribute_count(op); index++) {
        write_item(&list, "`%s` (%s)", op->attributes[index].name,
                   kinds[op->attributes[index].kind]);
    }
}

static void write_types(FILE *file, uint32_t types) {
    static const struct {
        uint32_t types;
        const char *name;
    } groups[] = {{TYPES_ALL, "any"}, {TYPES_FLOAT, "float"}, {TYPES_INTEGER, "integer"}};
    list_writer list = {file, ""};
    for (size_t index = 0; index < COUNT_OF(groups); index++) {
        if ((types & groups[index].types) == groups[index].types) {
            write_item(&list, "%s", groups[index].name);
            types &= ~groups[index].types;
        }
    }
    for (ferry_type type = FERRY_F32; ferry_type_size(type); type++) {
        if (type_is(type, types)) {
            write_item(&list, "%s", ferry_type_name(type));
        }
    }
}

static void write_notes(FILE *file, const op_descriptor *op) {
    list_writer list = {file, ""};
    if (op->traits & (OP_ELEMENTWISE | OP_STRIDED)) {
        write_item(&list, "%s", op->traits & OP_ELEMENTWISE ? "elementwise" : "strided");
    }
    if (op_decomposes(op)) {
        write_item(&list, "decomposes");
    }
    if (op->tolerance > 0) {
        write_item(&list, "tolerance %g", op->tolerance);
    }
    if (op->revision > 0) {
        write_item(&list, "version %u", (unsigned)op->revision + 1);
    }
}

static void write_aliases(FILE *file, const char *label, const char *aliases) {
    list_writer list = {file, label};
    while (aliases && *aliases) {
        size_t length = strcspn(aliases, " ");
        write_item(&list, "`%.*s`", (int)length, aliases);
        aliases += length + strspn(aliases + length, " ");
    }
}

static void write_family(FILE *file, const op_family *family) {
    (void)fprintf(file, "\n## %s\n\n| op | meaning | types | notes |\n|---|---|---|---|\n",
                  family->title);
    for (const op_descriptor *const *op = family->ops; *op; op++) {
        (void)fprintf(file, "| `%s` | ", (*op)->name);
        if ((*op)->formula) {
            (void)fprintf(file, "`%s`%s", (*op)->formula, (*op)->summary ? "<br>" : "");
        }
        (void)fputs((*op)->summary ? (*op)->summary : "", file);
        write_attributes(file, *op);
        write_aliases(file, "<br>ONNX: ", (*op)->onnx);
        write_aliases(file, "<br>Paddle: ", (*op)->paddle);
        (void)fputs(" | ", file);
        write_types(file, (*op)->types);
        (void)fputs(" | ", file);
        write_notes(file, *op);
        (void)fputs(" |\n", file);
    }
}

static char *read_page(const char *path) {
    char *text = NULL;
    size_t capacity = 0;
    FILE *file = fopen(path, "r");
    ck_assert_msg(file && getdelim(&text, &capacity, '\0', file) > 0, "cannot read %s", path);
    ck_assert_int_eq(fclose(file), 0);
    return text;
}

START_TEST(page_matches_the_descriptors) {
    char *page = read_page(PAGE);
    const char *marker = strstr(page, MARKER);
    FILE *file = fopen(FRESH_PAGE, "w");
    ck_assert(marker && file);
    (void)fprintf(file, "%.*s" MARKER, (int)(marker - page), page);
    for (size_t index = 0; op_family_at(index); index++) {
        write_family(file, op_family_at(index));
    }
    ck_assert_int_eq(fclose(file), 0);
    char *fresh = read_page(FRESH_PAGE);
    ck_assert_msg(strcmp(page, fresh) == 0, PAGE " is stale; run: cp " FRESH_PAGE " " PAGE);
    free(fresh);
    free(page);
}

void add_tests(TCase *tests) {
    tcase_add_test(tests, page_matches_the_descriptors);
}
