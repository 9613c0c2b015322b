#ifndef FERRY_MODELS_LANGUAGE_LANGUAGE_H
#define FERRY_MODELS_LANGUAGE_LANGUAGE_H

#include "base/zone.h"
#include "formats/language/layout.h"

struct ferry_language {
    ferry_hooks hooks;
    zone zone;
    language_layout layout;
    VECTOR(const char *) companions; /* the paths of a folder's settings and tokenizer */
    ferry_model model;
    ferry_model_input input;
};

#endif
