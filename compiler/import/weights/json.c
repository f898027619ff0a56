#include "compiler/import/weights/json.h"

#include <math.h>
#include <string.h>

static void release(void *value) {
  json_decref(value);
}

// No word is replaced by one that is more than twice as long.
static char *standard_json(hd_context *cx, const char *text, size_t size, size_t *out_size) {
  static const char *const words[][2] = {{"Infinity", "1e308"}, {"NaN", "null"}, {"\xef\xbb\xbf", ""}};
  char *plain = hd_alloc(cx, size + 1, 2), *to = plain;
  bool in_string = false;
  for (size_t at = 0; at < size;) {
    int word = in_string ? HD_COUNT(words) : 0;
    for (; word < HD_COUNT(words); word++)
      if (size - at >= strlen(words[word][0]) && !memcmp(text + at, words[word][0], strlen(words[word][0])))
        break;
    if (word < HD_COUNT(words)) {
      to = stpcpy(to, words[word][1]);
      at += strlen(words[word][0]);
      continue;
    }
    in_string ^= text[at] == '"';
    if (text[at] == '\\' && at + 1 < size) *to++ = text[at++];
    *to++ = text[at++];
  }
  *out_size = (size_t)(to - plain);
  return plain;
}

json_t *hd_json_parse(hd_context *cx, const char *text, size_t size, const char *what) {
  json_error_t error;
  const char *plain = standard_json(cx, text, size, &size);
  json_t *root = json_loadb(plain, size, JSON_ALLOW_NUL, &error);
  if (!root && json_error_code(&error) == json_error_numeric_overflow) // Python's integers have no limit
    root = json_loadb(plain, size, JSON_DECODE_INT_AS_REAL | JSON_ALLOW_NUL, &error);
  if (!root) hd_raise(cx, HD_INVALID, "%s is not valid JSON: %s, on line %d", what, error.text, error.line);
  hd_defer(cx, release, root);
  return root;
}

const char *hd_json_text(const json_t *value) {
  return json_is_string(value) ? json_string_value(value) : "";
}

int64_t hd_json_integer(hd_context *cx, const json_t *value, const char *what) {
  double number = json_number_value(value);
  if (!json_is_number(value) || number != floor(number) || fabs(number) > 0x1p53)
    hd_raise(cx, HD_INVALID, "'%s' must be a whole number", what);
  return (int64_t)number;
}
