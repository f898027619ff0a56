// Letters and digits of ASCII. Unlike <ctype.h>, none of this depends on the process's locale.
#ifndef HEDDLE_BASE_ASCII_H
#define HEDDLE_BASE_ASCII_H

#include "compiler/base/context.h"

static inline bool hd_is_digit(char c) {
  return c >= '0' && c <= '9';
}

static inline bool hd_is_lower(char c) {
  return c >= 'a' && c <= 'z';
}

static inline bool hd_is_upper(char c) {
  return c >= 'A' && c <= 'Z';
}

static inline bool hd_is_letter(char c) {
  return hd_is_lower(c) || hd_is_upper(c);
}

static inline char hd_to_lower(char c) {
  return (char)(hd_is_upper(c) ? c - 'A' + 'a' : c);
}

// The end of the run of digits that starts at `at`.
static inline const char *hd_skip_digits(const char *at) {
  while (hd_is_digit(*at)) at++;
  return at;
}

// Each gives a copy.
char *hd_in_capitals(hd_context *cx, const char *text);
char *hd_in_lower_case(hd_context *cx, const char *text);
// Every character but letters and digits becomes an underscore.
char *hd_as_identifier(hd_context *cx, const char *text);

#endif
