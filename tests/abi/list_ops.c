/* Prints what plugins, ferry_apply and black lists rely on in each op, a fact on each line. */
#include "graph/op.h"

#include <stdio.h>
#include <string.h>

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
        for (const char *alias = op->aliases; alias && *alias; alias += strspn(alias, " ")) {
            int length = (int)strcspn(alias, " ");
            printf("alias %.*s of %s\n", length, alias, op->name);
            alias += length;
        }
    }
    return 0;
}
