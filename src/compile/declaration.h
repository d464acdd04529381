/* Finds the C++ declaration around a place in a text, by brackets and a few keywords alone. */
#pragma once

#include "compile/token.h"

struct declaration {
    const char *start, *end; /* `end` is NULL if there is no such declaration, or it never ends */
    const char *body;        /* its first brace, or else its semicolon */
    const char *body_end;    /* after the brace that closes the first */
    const char *parameters, *parameters_end; /* of a function */
    struct token name;
    bool is_class, is_specialisation;
};

/* Gives the innermost declaration that is not inside a function, and the class that it is a member
 * of, if any. */
struct declaration declaration_at(const char *text, const char *place, struct declaration *owner);

/* Like token_next(), but passes over line breaks and directives. */
struct token declaration_token(const char **cursor);
