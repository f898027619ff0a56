// JSON as Python writes it, through Jansson.
#ifndef HEDDLE_IMPORT_WEIGHTS_JSON_H
#define HEDDLE_IMPORT_WEIGHTS_JSON_H

#include "compiler/base/context.h"

#include <jansson.h>

// It lives as long as the context. Infinity is read as 1e308, and NaN as null.
json_t *hd_json_parse(hd_context *cx, const char *text, size_t size, const char *what);

// The string, or "" for anything else.
const char *hd_json_text(const json_t *value);
// Refuses anything but a whole number that a double holds exactly.
int64_t hd_json_integer(hd_context *cx, const json_t *value, const char *what);

#endif
