/* Chats in ChatML and in Llama 3's format. A model's template is a program, and each publisher
 * writes it differently, so it is recognised by what it makes of some sample chats. */
#ifndef FERRY_FORMATS_TEXT_CHAT_H
#define FERRY_FORMATS_TEXT_CHAT_H

#include "formats/text/passage.h"

enum {
    LONGEST_TEMPLATE = 1 << 18
};

typedef struct chat_template {
    const char *text;
    const char *bos_token, *eos_token; /* or NULL */
} chat_template;

typedef enum chat_role {
    ROLE_SYSTEM,
    ROLE_USER,
    ROLE_ASSISTANT,
    ROLE_TOOL,
    ROLE_COUNT
} chat_role;

extern const char *const chat_role_names[ROLE_COUNT];

/* A turn is `before_role`, the role, `after_role`, the message and `end`. */
typedef struct chat_family {
    const char *before_role, *after_role, *end, *between_turns;
    const char *markers[4]; /* the special tokens in those, then NULL */
} chat_family;

/* What some templates treat in a way of their own. */
typedef enum chat_feature {
    CHAT_SYSTEM,
    CHAT_EMPTY_SYSTEM,
    CHAT_EMPTY_MESSAGE,
    CHAT_LATER_SYSTEM,
    CHAT_OUT_OF_TURN,
    CHAT_UNANSWERED,
    CHAT_TOOL,
    CHAT_FEATURES
} chat_feature;

typedef struct chat_format {
    const char *refusal; /* why there is no format, or NULL */
    const chat_family *family;
    const char *opening;        /* before a first turn that is not the system's */
    const char *system_opening; /* before the words of a first message that is */
    const char *closing;
    bool trims, trims_system;
    bool lacks[CHAT_FEATURES];
} chat_format;

/* A template that is refused is no error here. The format's strings are in the zone. */
ferry_status chat_recognise(zone *zone, const chat_template *template, chat_format *format,
                            ferry_error *error);

/* Start with the first three fields. A lack of memory shows in the zone. */
typedef struct chat_writer {
    const chat_format *format;
    zone *zone;
    draft *text;
    size_t turns;
    chat_role last_role;
    const char *unusual; /* the first thing that the chat has and the format lacks, or NULL */
} chat_writer;

/* If the turn `counts`, so do its words and the token that ends it. */
void chat_add(chat_writer *writer, chat_role role, const char *words, size_t size, bool counts);
void chat_close(chat_writer *writer);

#endif
