// Building strings in the arena.
#ifndef HEDDLE_BASE_TEXT_H
#define HEDDLE_BASE_TEXT_H

#include "compiler/base/context.h"

// Start with `hd_text text = {.cx = cx};`.
typedef struct {
  hd_context *cx;
  char *chars;
  size_t length, capacity;
  int indent; // levels of two spaces, for hd_text_line
} hd_text;

void hd_text_add(hd_text *text, const char *format, ...) HD_PRINTF(2, 3);
// The indentation, the formatted text and a newline.
void hd_text_line(hd_text *text, const char *format, ...) HD_PRINTF(2, 3);
// Adds ", " unless the text is empty, then `item`.
void hd_text_item(hd_text *text, const char *item);
const char *hd_text_string(const hd_text *text);

// "[1, 3, 224, 224]"
const char *hd_format_list(hd_context *cx, const int64_t *values, int count);
// Digits enough to read back exactly, with a point or an exponent, whatever the process's locale.
const char *hd_format_real(hd_context *cx, double value, bool is_single);

#endif
