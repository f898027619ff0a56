// Weights as numbers in a text file. Whatever is neither a number nor known to stand between numbers is an
// error.
#include "compiler/base/ascii.h"
#include "compiler/import/weights/stored.h"

#include <float.h>
#include <locale.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { LONGEST_NUMBER = 400, LONGEST_QUOTE = 40 };

static const char separators[] = " \t\r\n\f\v\x1a,;[](){}\"";
static const char unicode_minus[] = "\xe2\x88\x92";

typedef struct {
  hd_context *cx;
  const char *start, *end;
  char decimal_mark;
  locale_t plain_locale;
} reader;

static bool is_separator(char c) {
  return c && strchr(separators, c);
}

static size_t length_if(const char *at, const char *word) {
  return *at == *word && strncmp(at, word, strlen(word)) == 0 ? strlen(word) : 0;
}

// ---- Encodings ----

static bool is_utf16(const char *bytes, size_t size) {
  return size >= 4 && size % 2 == 0 &&
         ((length_if(bytes, "\xff\xfe") && !bytes[3]) || (length_if(bytes, "\xfe\xff") && !bytes[2]));
}

// Characters beyond ASCII become '?'.
static const char *from_utf16(hd_context *cx, const char *bytes, size_t *size) {
  size_t low = bytes[0] == '\xfe';
  *size = *size / 2 - 1;
  char *text = HD_ARRAY(cx, char, *size + 1);
  for (size_t at = 0; at < *size; at++)
    text[at] = (char)(bytes[2 * at + 3 - low] ? '?' : bytes[2 * at + 2 + low]);
  return text;
}

bool hd_looks_like_text(const char *bytes, size_t size) {
  size_t step = is_utf16(bytes, size) ? 2 : 1, digits = 0, beyond_ascii = 0;
  for (size_t at = step == 1 ? 0 : 2 + (bytes[0] == '\xfe'); at < size; at += step) {
    unsigned char c = (unsigned char)bytes[at];
    if (c < ' ' && !is_separator((char)c)) return false;
    digits += hd_is_digit((char)c);
    beyond_ascii += c > '~';
  }
  return digits && beyond_ascii <= 3 + size / 4;
}

// ---- Messages ----

// `line 3 has "1.2.3"`
static const char *quote(const reader *r, const char *at) {
  size_t line = 1, length = 0;
  for (const char *c = r->start; c < at; c++) line += *c == '\n' || (*c == '\r' && c[1] != '\n');
  while (length < LONGEST_QUOTE && at[length] > ' ' && at[length] <= '~') length++;
  if (!length) return hd_format(r->cx, "line %zu has the byte 0x%02X", line, (unsigned char)*at);
  return hd_format(r->cx, "line %zu has \"%.*s\"", line, (int)length, at);
}

static _Noreturn void refuse(const reader *r, const char *at, const char *why) {
  hd_raise(r->cx, HD_INVALID, "%s, %s", quote(r, at), why);
}

// ---- What lies between numbers ----

static const char *skip_gap(const reader *r, const char *at) {
  // A no-break space, a byte-order mark, and what Python prints around an array.
  static const char *const fillers[] = {"\xc2\xa0", "\xef\xbb\xbf",  "array(",
                                        "tensor(",  "dtype=float32", "dtype=float64"};
  for (const char *before = NULL; at != before && at < r->end && !hd_is_digit(*at);) {
    before = at;
    at += strspn(at, separators);
    if (*at == '#' || length_if(at, "//")) at += strcspn(at, "\r\n");
    for (int row = 0; row < HD_COUNT(fillers); row++) at += length_if(at, fillers[row]);
  }
  return at;
}

// Commas are decimal marks if the file has no points, and no commas that can only separate. Since the number
// of weights must come out exactly, the wrong choice cannot pass; this returns what to say then, or NULL.
static const char *choose_decimal_mark(reader *r) {
  const char *doubtful = NULL;
  bool must_separate = false;
  for (const char *at = skip_gap(r, r->start); at < r->end; at = skip_gap(r, at)) {
    const char *word = at, *comma = NULL;
    bool has_point = false;
    for (at++;
         at < r->end && *at != '#' && (!is_separator(*at) || (*at == ',' && at[1] && !is_separator(at[1])));
         at++) {
      must_separate |= *at == ',' && (comma || !hd_is_digit(at[-1]) || !hd_is_digit(at[1]));
      if (*at == ',') comma = at;
      has_point |= *at == '.';
    }
    has_point |= *word == '.';
    must_separate |= has_point;
    if (comma && !has_point && !doubtful) doubtful = word;
  }
  r->decimal_mark = doubtful && !must_separate ? ',' : '.';
  if (!doubtful) return NULL;
  return hd_format(r->cx, "%s, where %s", quote(r, doubtful),
                   must_separate
                       ? "a comma was taken to separate numbers, and not as a decimal comma"
                       : "the comma was taken as a decimal comma; a space after it would separate numbers");
}

// ---- Numbers ----

// [sign] (DIGITS [MARK [DIGITS]] | . DIGITS) [(e | d) [sign] DIGITS] [f]
static const char *read_number(const reader *r, const char *word, double *out_value) {
  bool is_negative = *word == '-' || length_if(word, unicode_minus);
  const char *first = word + (*word == '-' || *word == '+' ? 1 : length_if(word, unicode_minus));
  const char *mark = hd_skip_digits(first), *end = mark;
  if (*mark == r->decimal_mark && (hd_is_digit(mark[1]) || (*mark == '.' && mark > first)))
    end = hd_skip_digits(mark + 1);
  if (length_if(word, "..."))
    refuse(r, word, "so numbers were left out when it was printed; write it with numpy.savetxt");
  if (end == first) refuse(r, word, "which is not a number");
  if (word > r->start && word[-1] == ',' && *word == '0' && hd_is_digit(word[1]))
    refuse(r, word - 1, "which ends a number with a decimal comma, but other commas or points rule that out");
  const char *exponent = end;
  if (*end && strchr("eEdD", *end) && hd_is_digit(end[1 + (end[1] == '-' || end[1] == '+')]))
    end = hd_skip_digits(end + 2);
  const char *next = end + (*end == 'f' || *end == 'F');
  if (next < r->end && skip_gap(r, next) == next) refuse(r, word, "which is not a number");
  if (end - first >= LONGEST_NUMBER) refuse(r, word, "which is too long for a number");

  char plain[LONGEST_NUMBER];
  *(char *)mempcpy(plain, first, (size_t)(end - first)) = '\0';
  if (exponent > mark) plain[mark - first] = '.';
  if (end > exponent) plain[exponent - first] = 'e';
  double value = strtod_l(plain, NULL, r->plain_locale);
  if (value > FLT_MAX && isinf((float)value)) refuse(r, word, "which is too large for float32");
  *out_value = is_negative ? -value : value;
  return next;
}

static void free_locale(void *locale) {
  freelocale(locale);
}

hd_weights_file hd_text_weights_decode(hd_context *cx, const char *bytes, size_t size) {
  if (is_utf16(bytes, size)) bytes = from_utf16(cx, bytes, &size);
  reader r = {cx, bytes, bytes + size, .plain_locale = newlocale(LC_ALL_MASK, "C", NULL)};
  if (!r.plain_locale) hd_raise(cx, HD_OUT_OF_MEMORY, "out of host memory");
  hd_defer(cx, free_locale, r.plain_locale);
  hd_weights_file file = {.kind = HD_STORED_NUMBERS, .doubt = choose_decimal_mark(&r)};
  HD_VECTOR(double) numbers = {0};
  for (const char *at = skip_gap(&r, r.start); at < r.end; at = skip_gap(&r, at)) {
    double value;
    at = read_number(&r, at, &value);
    HD_PUSH(cx, numbers, value);
  }
  HD_PUSH(cx, file.tensors, (hd_stored_tensor){NULL, HD_F64, {1, {numbers.count}}, numbers.items});
  return file;
}
