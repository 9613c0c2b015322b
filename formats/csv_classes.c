#include "formats/csv_classes.h"

#include <stdlib.h>
#include <string.h>
#include <utf8proc.h>

enum {
    MAX_CLASSES = 1 << 20,
    MAX_TITLE_ROWS = 4
};

ferry_status csv_classes_add(csv_classes *classes, csv_reader *reader, csv_cell word,
                             size_t column) {
    int32_t place = map_find(&classes->index, word.text, word.length);
    if (place < 0) {
        if (classes->list.count == MAX_CLASSES) {
            return FAIL_CELL(reader, column, "the limit is %d different labels", MAX_CLASSES);
        }
        place = (int32_t)classes->list.count;
        csv_class entry = {.word = word, .line = reader->record.line, .column = column};
        if (!VECTOR_PUSH(reader->zone, &classes->list, entry) ||
            !map_put(reader->zone, &classes->index, word.text, word.length, place)) {
            return FAIL_MEMORY(reader->error);
        }
    }
    classes->list.items[place].uses++;
    return VECTOR_PUSH(reader->zone, &classes->rows, place) ? FERRY_OK : FAIL_MEMORY(reader->error);
}

void csv_classes_drop_heading(csv_classes *classes, const ferry_array_options *options) {
    /* A heading is a word that does not come again. */
    int64_t extra = options->rows > 0 ? (int64_t)classes->rows.count - options->rows : 1;
    for (extra = extra <= MAX_TITLE_ROWS ? extra : 1; extra > 0 && classes->rows.count; extra--) {
        csv_class *first = &classes->list.items[classes->rows.items[0]];
        if (first->uses > 1) {
            break;
        }
        first->uses = 0;
        classes->rows.items++;
        classes->rows.count--;
    }
}

/* Blurs what typists and systems vary: letter case, full-width letters, a final period, and whether
 * an accent is part of its letter or follows it. What is not UTF-8 keeps its bytes above ASCII. */
static char *blurred_name(zone *zone, char *name) {
    const utf8proc_option_t rules =
        UTF8PROC_NULLTERM | UTF8PROC_DECOMPOSE | UTF8PROC_COMPAT | UTF8PROC_CASEFOLD;
    const utf8proc_uint8_t *bytes = (const utf8proc_uint8_t *)name;
    utf8proc_ssize_t count = utf8proc_decompose(bytes, 0, NULL, 0, rules);
    utf8proc_int32_t *codes =
        count > 0 ? ZONE_ARRAY(zone, utf8proc_int32_t, (size_t)count + 1) : NULL;
    if (codes) {
        utf8proc_reencode(codes, utf8proc_decompose(bytes, 0, codes, count, rules), 0);
        name = (char *)codes;
    }
    size_t length = strlen(name);
    name[length - (length && name[length - 1] == '.')] = '\0';
    text_lower(name);
    return name;
}

static void find_look_alikes(const csv_classes *classes, const csv_reader *reader,
                             ferry_array *labels) {
    map blurred = {0};
    for (size_t place = 0; place < classes->list.count; place++) {
        const csv_class *entry = &classes->list.items[place];
        /* Single letters in both cases are what a set of handwriting has. */
        char *key = entry->uses && entry->word.length > 1
                        ? csv_cell_string(reader->zone, entry->word)
                        : NULL;
        if (!key) {
            continue;
        }
        key = blurred_name(reader->zone, key);
        int32_t other = map_find_name(&blurred, key);
        if (other >= 0) {
            const csv_class *earlier = &classes->list.items[other];
            labels->look_alikes = zone_format(
                &labels->zone,
                "%s, line %zu, column %zu: the label '%s' is spelled unlike '%s' on line "
                "%zu",
                reader->path, entry->line, entry->column + 1, csv_cell_phrase(entry->word).text,
                csv_cell_phrase(earlier->word).text, earlier->line);
            return;
        }
        map_put_name(reader->zone, &blurred, key, (int32_t)place);
    }
}

static int compare_names(const void *a, const void *b) {
    return strcmp(*(const char *const *)a, *(const char *const *)b);
}

static bool name_classes(const csv_classes *classes, const ferry_array_info *known,
                         ferry_array *labels) {
    size_t most = known ? known->class_count : classes->list.count;
    const char **names = ZONE_ARRAY(&labels->zone, const char *, most);
    size_t count = 0;
    for (size_t place = 0; names && place < most; place++) {
        if (known) {
            names[count++] = zone_string(&labels->zone, known->class_names[place]);
        } else if (classes->list.items[place].uses) {
            names[count++] = csv_cell_string(&labels->zone, classes->list.items[place].word);
        }
    }
    if (!names || labels->zone.failed) {
        return false;
    }
    qsort(names, count, sizeof *names, compare_names);
    labels->info.class_names = names;
    labels->info.class_count = count;
    return true;
}

/* Stores the number of each class of the list in `numbers`. */
static ferry_status number_classes(const csv_classes *classes, csv_reader *reader,
                                   const ferry_array_info *info, int32_t *numbers) {
    for (size_t place = 0; place < classes->list.count; place++) {
        const csv_class *entry = &classes->list.items[place];
        const char *name = csv_cell_string(reader->zone, entry->word);
        if (!name) {
            return FAIL_MEMORY(reader->error);
        }
        const char *const *found =
            bsearch(&name, info->class_names, info->class_count, sizeof name, compare_names);
        if (!found && entry->uses) {
            reader->record.line = entry->line;
            return FAIL_CELL(reader, entry->column, "the training data has no label '%s'",
                             csv_cell_phrase(entry->word).text);
        }
        numbers[place] = found ? (int32_t)(found - info->class_names) : -1;
    }
    return FERRY_OK;
}

/* Words are numbered in the order of their bytes, so names in another order are not theirs. */
static bool are_among(const csv_classes *classes, csv_reader *reader,
                      const ferry_array_info *model) {
    const char *const *names = model->class_names;
    bool all = names && model->class_count;
    for (size_t at = 0; all && at < model->class_count; at++) {
        all = names[at] && (at == 0 || strcmp(names[at - 1], names[at]) < 0);
    }
    for (size_t place = 0; all && place < classes->list.count; place++) {
        const csv_class *entry = &classes->list.items[place];
        const char *word = csv_cell_string(reader->zone, entry->word);
        all = word && (!entry->uses ||
                       bsearch(&word, names, model->class_count, sizeof word, compare_names));
    }
    return all;
}

ferry_status csv_classes_finish(csv_classes *classes, csv_reader *reader,
                                const ferry_array_options *options, ferry_array *labels) {
    const ferry_array_info *known = array_known_classes(options->like);
    if (options->like && !known) {
        reader->record.line = classes->list.items[0].line;
        return FAIL_CELL(reader, classes->list.items[0].column,
                         "the labels are words, but those of the training data are numbers");
    }
    ferry_array_info model = {.class_names = options->class_names,
                              .class_count = options->class_count};
    known = !known && are_among(classes, reader, &model) ? &model : known;
    size_t rows = classes->rows.count;
    int32_t *numbers = zone_indices(reader->zone, classes->list.count);
    int32_t *data = ZONE_ARRAY(&labels->zone, int32_t, rows);
    if (!known) {
        find_look_alikes(classes, reader, labels);
    }
    if (reader->zone->failed || !numbers || !data || !name_classes(classes, known, labels)) {
        return FAIL_MEMORY(reader->error);
    }
    TRY(number_classes(classes, reader, &labels->info, numbers));
    for (size_t row = 0; row < rows; row++) {
        data[row] = numbers[classes->rows.items[row]];
    }
    source_close(&labels->source);
    labels->source = source_in_memory(labels->info.name, data, rows * sizeof *data);
    array_header header = {
        .type = FERRY_I32, .shape = FERRY_SHAPE((int64_t)rows), .element_size = sizeof *data};
    return array_set_header(labels, &header, reader->error);
}
