#include "cli/adapters.h"

#include <inttypes.h>

const ferry_lora *adapters_options(const arguments *given, ferry_lora *lora) {
    *lora = FERRY_LORA(.rank = given->lora == NOT_GIVEN ? 0 : given->lora,
                       .alpha = given->lora_alpha == NOT_GIVEN ? 0 : given->lora_alpha,
                       .on = given->lora_on);
    return lora->rank || lora->folder ? lora : NULL;
}

void print_adapters(const session *session) {
    int64_t weights = 0, least = INT64_MAX, most = 0;
    size_t count = 0;
    for (const ferry_adapter *at; (at = ferry_trainer_adapter(session->trainer, count)); count++) {
        weights += at->rank * (at->inputs + at->outputs);
        least = at->rank < least ? at->rank : least;
        most = at->rank > most ? at->rank : most;
    }
    if (count) {
        print("  adapters       %zu of rank %" PRId64 "%s, with %s weights\n", count, least,
              most > least ? format_words(" to %" PRId64, most).text : "",
              count_words((uint64_t)weights).text);
    }
}
