#include "compiler/base/text.h"

#include <ctype.h>
#include <inttypes.h>
#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void add_list(hd_text *text, const char *format, va_list arguments) {
  va_list again;
  va_copy(again, arguments);
  int added = vsnprintf(NULL, 0, format, again);
  va_end(again);
  if (added <= 0) return;
  size_t needed = text->length + (size_t)added + 1;
  if (needed > text->capacity) {
    char *moved = hd_alloc(text->cx, needed, 2);
    if (text->length) memcpy(moved, text->chars, text->length);
    text->chars = moved;
    text->capacity = 2 * needed;
  }
  vsnprintf(text->chars + text->length, (size_t)added + 1, format, arguments);
  text->length += (size_t)added;
}

void hd_text_add(hd_text *text, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  add_list(text, format, arguments);
  va_end(arguments);
}

void hd_text_line(hd_text *text, const char *format, ...) {
  hd_text_add(text, "%*s", 2 * text->indent, "");
  va_list arguments;
  va_start(arguments, format);
  add_list(text, format, arguments);
  va_end(arguments);
  hd_text_add(text, "\n");
}

void hd_text_item(hd_text *text, const char *item) {
  hd_text_add(text, "%s%s", text->length ? ", " : "", item);
}

const char *hd_text_string(const hd_text *text) {
  return text->chars ? text->chars : "";
}

const char *hd_format_list(hd_context *cx, const int64_t *values, int count) {
  hd_text text = {.cx = cx};
  for (int i = 0; i < count; i++) hd_text_add(&text, "%s%" PRId64, i ? ", " : "", values[i]);
  return hd_format(cx, "[%s]", hd_text_string(&text));
}

const char *hd_format_real(hd_context *cx, double value, bool is_single) {
  if (isnan(value)) return "nan";
  if (isinf(value)) return value < 0 ? "-inf" : "inf";
  char digits[48];
  for (int precision = 6; precision <= 17; precision++) {
    snprintf(digits, sizeof digits, "%.*g", precision, value);
    if (is_single ? strtof(digits, NULL) == (float)value : strtod(digits, NULL) == value) break;
  }
  // Whatever is no digit, sign or exponent is the locale's decimal mark, which may take several bytes.
  char *plain = hd_alloc(cx, sizeof digits + 2, 1), *end = plain;
  for (const char *c = digits; *c; c++) {
    if (isdigit((unsigned char)*c) || strchr("+-e", *c))
      *end++ = *c;
    else if (end == plain || end[-1] != '.')
      *end++ = '.';
  }
  if (!strpbrk(plain, ".e")) memcpy(end, ".0", 3);
  return plain;
}
