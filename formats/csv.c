/* Reading a table's rows, once its layout is known. */
#include "formats/csv.h"

#include "formats/csv_classes.h"
#include "formats/csv_layout.h"
#include "formats/csv_number.h"
#include "formats/spool.h"

#include <stdio.h>
#include <string.h>

typedef struct table {
    csv_reader reader;
    csv_layout layout;
    int64_t rows;
    double *row;
    spool numbers, label_numbers;
    bool labels_are_words;
    csv_classes classes;
} table;

static phrase advise_dropping(const csv_layout *layout, size_t column) {
    int32_t place = layout->roles[column];
    const char *heading = layout->headings && place >= 0 ? layout->headings[place] : "";
    phrase advice;
    if (*heading) {
        (void)snprintf(advice.text, sizeof advice.text,
                       "; to leave the column out, give --drop-columns '%.100s'",
                       csv_cell_phrase((csv_cell){heading, strlen(heading)}).text);
    } else {
        (void)snprintf(advice.text, sizeof advice.text,
                       "; to leave the column out, give --drop-columns %zu", column + 1);
    }
    return advice;
}

static ferry_status read_number(const table *table, size_t column, double *number) {
    const csv_reader *reader = &table->reader;
    csv_cell cell = csv_cell_at(&reader->record, column);
    if (csv_number(cell, table->layout.decimal, number)) {
        return FERRY_OK;
    }
    if (csv_is_number(cell)) {
        return FAIL_CELL(reader, column, "'%s' does not fit the decimal %s of the numbers above it",
                         csv_cell_phrase(cell).text,
                         table->layout.decimal == '.' ? "point" : "comma");
    }
    return FAIL_CELL(reader, column, "'%s' is not a finite number%s%s", csv_cell_phrase(cell).text,
                     table->rows == 0 && !table->layout.has_labels
                         ? "; if the column holds labels, name it as the label column"
                         : "",
                     table->rows == 0 ? advise_dropping(&table->layout, column).text : "");
}

static ferry_status read_label(table *table, size_t column) {
    csv_reader *reader = &table->reader;
    csv_cell cell = csv_cell_at(&reader->record, column);
    bool is_word = !csv_is_number(cell);
    if (table->rows == 0) {
        table->labels_are_words = is_word;
    }
    if (is_word != table->labels_are_words) {
        return FAIL_CELL(reader, column, "the label '%s' is a %s, but that on line %zu is not",
                         csv_cell_phrase(cell).text, is_word ? "word" : "number",
                         table->layout.rows.line);
    }
    if (is_word) {
        return csv_classes_add(&table->classes, reader, cell, column);
    }
    double number = 0;
    TRY(read_number(table, column, &number));
    return spool_write(&table->label_numbers, &number, sizeof number, reader->error);
}

static ferry_status read_row(table *table) {
    const csv_reader *reader = &table->reader;
    const csv_layout *layout = &table->layout;
    size_t cells = reader->record.cells.count;
    for (size_t column = 0; column < cells || column < layout->column_count; column++) {
        int32_t role = column < layout->column_count ? layout->roles[column] : COLUMN_EMPTY;
        csv_cell cell = csv_cell_at(&reader->record, column);
        if (role == COLUMN_EMPTY && cell.length) {
            return FAIL_CELL(reader, column, "'%s' stands in a column where line %zu has nothing",
                             csv_cell_phrase(cell).text, layout->rows.line);
        }
        if (role == COLUMN_EMPTY || role == COLUMN_SKIPPED) {
            continue;
        }
        if (!cell.length) {
            return FAIL_CELL(reader, column, "a value is missing");
        }
        TRY(role == COLUMN_LABEL ? read_label(table, column)
                                 : read_number(table, column, &table->row[role]));
    }
    table->rows++;
    return spool_write(&table->numbers, table->row, layout->row_length * sizeof *table->row,
                       reader->error);
}

static ferry_status read_rows(table *table) {
    csv_cursor cursor = table->layout.rows;
    table->row = ZONE_ARRAY(table->reader.zone, double, table->layout.row_length);
    if (!table->row) {
        return FAIL_MEMORY(table->reader.error);
    }
    for (;;) {
        TRY(csv_next(&table->reader, &cursor));
        if (table->reader.record.cells.count == 0) {
            return FERRY_OK;
        }
        TRY(read_row(table));
    }
}

static ferry_status adopt_numbers(ferry_array *array, spool *numbers, ferry_shape shape,
                                  ferry_error *error) {
    TRY(spool_replace(numbers, FERRY_OK, &array->source, error));
    array_header header = {.type = FERRY_F64, .shape = shape, .element_size = sizeof(double)};
    return array_set_header(array, &header, error);
}

static ferry_status adopt_labels(table *table, const ferry_array_options *options,
                                 ferry_array *labels) {
    if (table->labels_are_words) {
        return csv_classes_finish(&table->classes, &table->reader, options, labels);
    }
    return adopt_numbers(labels, &table->label_numbers, FERRY_SHAPE(table->rows),
                         table->reader.error);
}

static bool keep_headings(const csv_layout *layout, ferry_array *array) {
    if (!layout->headings) {
        return true;
    }
    const char **headings = ZONE_ARRAY(&array->zone, const char *, layout->row_length);
    for (size_t place = 0; headings && place < layout->row_length; place++) {
        headings[place] = zone_string(&array->zone, layout->headings[place]);
    }
    array->headings = headings;
    array->label_heading =
        layout->label_heading ? zone_string(&array->zone, layout->label_heading) : NULL;
    return !array->zone.failed;
}

static ferry_status load_table(table *table, ferry_array *array,
                               const ferry_array_options *options) {
    ferry_error *error = table->reader.error;
    const csv_layout *layout = &table->layout;
    csv_cursor start;
    TRY(csv_start(&array->source, &array->hooks, &start, error));
    TRY(csv_find_layout(&table->reader, start, options, &table->layout));
    TRY(read_rows(table));
    array->is_table = true;
    array->starts_with_zero = layout->starts_with_zero;
    if (layout->only_words) {
        if (layout->may_have_heading) {
            csv_classes_drop_heading(&table->classes, options);
        }
        return adopt_labels(table, options, array);
    }
    if (layout->has_labels) {
        TRY(array_create(array->info.name, &array->hooks, &array->labels, error));
        TRY(adopt_labels(table, options, array->labels));
    }
    if (!keep_headings(layout, array)) {
        return FAIL_MEMORY(error);
    }
    return adopt_numbers(array, &table->numbers,
                         FERRY_SHAPE(table->rows, (int64_t)layout->row_length), error);
}

ferry_status csv_load(ferry_array *array, const ferry_array_options *options, ferry_error *error) {
    const char *path = array->info.name;
    zone scratch = {.hooks = &array->hooks};
    /* Trials leave messages behind, so the caller sees this one only after a failure. */
    ferry_error fault = {FERRY_OK, ""};
    table table = {
        .reader = {.path = path, .text = &array->source, .zone = &scratch, .error = &fault},
        .numbers = spool_start(path, &array->hooks),
        .label_numbers = spool_start(path, &array->hooks)};
    ferry_status status = load_table(&table, array, options);
    source_close(&table.numbers.bytes);
    source_close(&table.label_numbers.bytes);
    zone_release(&scratch);
    return status == FERRY_OK ? FERRY_OK : FAIL(error, status, "%s", fault.message);
}
