#include "compiler/base/ascii.h"

char *hd_in_capitals(hd_context *cx, const char *text) {
  char *copy = hd_format(cx, "%s", text);
  for (char *c = copy; *c; c++)
    if (hd_is_lower(*c)) *c = (char)(*c - 'a' + 'A');
  return copy;
}

char *hd_in_lower_case(hd_context *cx, const char *text) {
  char *copy = hd_format(cx, "%s", text);
  for (char *c = copy; *c; c++) *c = hd_to_lower(*c);
  return copy;
}

char *hd_as_identifier(hd_context *cx, const char *text) {
  char *copy = hd_format(cx, "%s", text);
  for (char *c = copy; *c; c++)
    if (!hd_is_letter(*c) && !hd_is_digit(*c)) *c = '_';
  return copy;
}
