/* Prints what plugins, ferry_apply and black lists rely on in each op, a fact on each line. */
#include "graph/op.h"

#include <ctype.h>
#include <stdio.h>
#include <string.h>

/* A black list heeds no letter case. */
static void print_aliases(const op_descriptor *op, const char *names) {
    for (; names && *names; names += strspn(names, " ")) {
        printf("alias ");
        for (; *names && *names != ' '; names++) {
            putchar(tolower(*names));
        }
        printf(" of %s\n", op->name);
    }
}

int main(void) {
    static const char *const kinds[] = {"integer", "real", "list"};
    const op_descriptor *op = NULL;
    for (size_t index = 0; (op = op_at(index)); index++) {
        printf("op %s, version %u: %zu in, %zu out", op->name, (unsigned)op->revision + 1,
               op->input_count, op->extra_outputs + 1);
        for (size_t at = 0; at < op_attribute_count(op); at++) {
            printf(", %s %s", kinds[op->attributes[at].kind], op->attributes[at].name);
        }
        printf("\n");
        print_aliases(op, op->onnx);
        print_aliases(op, op->paddle);
    }
    return 0;
}
