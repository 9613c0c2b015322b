#include "cli/table.h"

#include <stdio.h>
#include <utf8proc.h>

enum {
    /* A longer cell pushes the rest of its own row to the right. */
    WIDEST_COLUMN = 56
};

/* In a terminal's columns. */
static int width_of(const char *text) {
    int width = 0;
    for (utf8proc_int32_t code = 0; *text; width += utf8proc_charwidth(code)) {
        utf8proc_ssize_t size = utf8proc_iterate((const utf8proc_uint8_t *)text, -1, &code);
        text += size > 0 ? size : 1;
    }
    return width;
}

static bool fetch_row(const char *const *headings, row_writer *write_row, const void *context,
                      size_t line, words *cells) {
    for (size_t column = 0; headings[column]; column++) {
        cells[column] = name_words(line ? "" : headings[column] + (*headings[column] == '>'));
    }
    return line == 0 || write_row(context, line - 1, cells);
}

static void print_row(const char *const *headings, const int *widths, const words *cells) {
    int owed = 0; /* spaces, printed only before more text */
    for (size_t column = 0; headings[column]; column++) {
        int padding = widths[column] - width_of(cells[column].text);
        padding = padding > 0 ? padding : 0;
        bool right = *headings[column] == '>';
        owed += 2 + (right ? padding : 0);
        if (*cells[column].text) {
            print("%*s%s", owed, "", cells[column].text);
            owed = 0;
        }
        owed += right ? 0 : padding;
    }
    print("\n");
}

void print_table(const char *const *headings, row_writer *write_row, const void *context) {
    words cells[MAX_COLUMNS];
    int widths[MAX_COLUMNS] = {0};
    for (size_t line = 0; fetch_row(headings, write_row, context, line, cells); line++) {
        for (size_t column = 0; headings[column]; column++) {
            int width = width_of(cells[column].text);
            widths[column] =
                width > widths[column] && width <= WIDEST_COLUMN ? width : widths[column];
        }
    }
    for (size_t line = 0; fetch_row(headings, write_row, context, line, cells); line++) {
        print_row(headings, widths, cells);
    }
}
