// The text form of protocol buffers, as in a .prototxt file.
#include "compiler/import/caffe/message.h"

#include "compiler/base/text.h"

#include <locale.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { DEEPEST = 32 };

#define DIGITS "0123456789"
#define NAME_CHARS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ_" DIGITS

typedef struct {
  hd_context *cx;
  const hd_source *source;
  const char *at, *line_start;
  int line, depth;
  locale_t numbers;   // so that the process's decimal mark changes nothing
  bool is_dictionary; // names may be in quotes
} parser;

// ---- Tokens ----

static hd_location here(const parser *p) {
  return (hd_location){p->source, p->line, (int)(p->at - p->line_start) + 1};
}

static bool is_one_of(char c, const char *set) {
  return c && strchr(set, c);
}

static bool skip(parser *p, const char *text) {
  if (strncmp(p->at, text, strlen(text)) != 0) return false;
  p->at += strlen(text);
  return true;
}

// Web pages and editors leave no-break spaces and byte-order marks.
static void skip_space(parser *p) {
  for (;;) {
    p->at += strspn(p->at, " \t\f\v");
    if (*p->at == '#') p->at += strcspn(p->at, "\r\n");
    if (skip(p, "\r\n") || skip(p, "\n") || skip(p, "\r")) {
      p->line++;
      p->line_start = p->at;
    } else if (!skip(p, "\xc2\xa0") && !skip(p, "\xef\xbb\xbf")) {
      return;
    }
  }
}

static bool accept_symbol(parser *p, const char *symbol) {
  skip_space(p);
  return skip(p, symbol);
}

static const char *take(parser *p, size_t length) {
  char *text = HD_ARRAY(p->cx, char, length + 1);
  memcpy(text, p->at, length);
  p->at += length;
  return text;
}

// Up to `most` digits of an escape.
static char read_code(parser *p, const char *digits, size_t most, int base) {
  size_t length = strspn(p->at, digits);
  return (char)strtol(take(p, length < most ? length : most), NULL, base);
}

// What follows a backslash.
static char read_escape(parser *p) {
  static const char written[] = "abfnrtv\\?'\"", meant[] = "\a\b\f\n\r\t\v\\?'\"";
  hd_location where = here(p);
  char c = 0;
  if (is_one_of(*p->at, written))
    c = meant[strchr(written, *p->at++) - written];
  else
    c = (char)(skip(p, "x") ? read_code(p, DIGITS "abcdefABCDEF", 2, 16) : read_code(p, "01234567", 3, 8));
  if (!c) hd_raise_at(p->cx, where, "this escape is not valid in a string");
  return c;
}

// Strings that follow one another are one.
static const char *read_string(parser *p) {
  HD_VECTOR(char) chars = {0};
  for (; is_one_of(*p->at, "\"'"); skip_space(p)) {
    hd_location where = here(p);
    char quote = *p->at++;
    for (char c = *p->at++; c != quote; c = *p->at++) {
      if (!c || c == '\n') hd_raise_at(p->cx, where, "this string has no closing quote on its line");
      HD_PUSH(p->cx, chars, (char)(c == '\\' ? read_escape(p) : c));
    }
  }
  HD_PUSH(p->cx, chars, '\0');
  return chars.items;
}

static void read_number(parser *p, hd_caffe_field *field) {
  const char *digits = p->at + is_one_of(*p->at, "+-");
  char *end;
  field->number = strtod_l(p->at, &end, p->numbers);
  size_t length = (size_t)(end - p->at), whole = strspn(digits, DIGITS);
  bool is_whole = digits + whole == end || (*digits == '0' && is_one_of(digits[1], "xX"));
  if (is_whole && *digits == '0' && strspn(digits, "01234567") == whole) // octal or hexadecimal
    field->number = (double)strtoll(p->at, NULL, 0);
  if (length && is_one_of(*end, "fF")) end++, is_whole = false;
  if (!length || is_one_of(*end, NAME_CHARS ".") || (is_whole && field->number != floor(field->number)))
    hd_raise_at(p->cx, here(p), "expected a value for '%s'", field->name);
  field->kind = is_whole ? HD_CAFFE_WHOLE : HD_CAFFE_REAL;
  p->at = end;
}

static void read_word(parser *p, hd_caffe_field *field) {
  static const struct {
    const char *word;
    double number;
  } numbers[] = {{"true", 1}, {"True", 1},       {"t", 1},     {"false", 0},          {"False", 0},
                 {"f", 0},    {"inf", INFINITY}, {"nan", NAN}, {"infinity", INFINITY}};
  field->kind = HD_CAFFE_WORD;
  field->text = take(p, strspn(p->at, NAME_CHARS));
  for (int row = 0; row < HD_COUNT(numbers); row++) {
    if (strcmp(field->text, numbers[row].word) != 0) continue;
    field->number = numbers[row].number;
    field->kind = isfinite(field->number) ? HD_CAFFE_WHOLE : HD_CAFFE_REAL;
  }
}

// ---- Messages ----

static void read_fields(parser *p, hd_caffe_field *message, const char *closer);

static bool is_weight(const hd_caffe_field *message, const char *name) {
  return !strcmp(message->name, "blobs") && (!strcmp(name, "data") || !strcmp(name, "double_data"));
}

// value = '{' fields '}' | '<' fields '>' | STRING | NUMBER | WORD
static void read_value(parser *p, hd_caffe_field *message, const char *name, hd_location where) {
  hd_caffe_field field = {.name = name, .where = where};
  if (accept_symbol(p, "{")) {
    read_fields(p, &field, "}");
  } else if (accept_symbol(p, "<")) {
    read_fields(p, &field, ">");
  } else if (is_one_of(*p->at, "\"'")) {
    field.kind = HD_CAFFE_STRING;
    field.text = read_string(p);
  } else if (is_one_of(*p->at, NAME_CHARS) && !is_one_of(*p->at, DIGITS)) {
    read_word(p, &field);
  } else {
    read_number(p, &field);
  }
  if (is_weight(message, name))
    HD_PUSH(p->cx, message->weights, (float)hd_caffe_as_real(p->cx, &field));
  else
    HD_PUSH(p->cx, message->fields, HD_COPY(p->cx, hd_caffe_field, &field, 1));
}

// field = NAME [':'] (value | '[' [value {',' value}] ']') [',' | ';']
static void read_field(parser *p, hd_caffe_field *message) {
  hd_location where = here(p);
  bool is_quoted = p->is_dictionary && is_one_of(*p->at, "\"'");
  if (!is_quoted && (!is_one_of(*p->at, NAME_CHARS) || is_one_of(*p->at, DIGITS)))
    hd_raise_at(p->cx, where, "expected the name of a field");
  const char *name = is_quoted ? read_string(p) : take(p, strspn(p->at, NAME_CHARS));
  if (!accept_symbol(p, ":") && !is_one_of(*p->at, "{<["))
    hd_raise_at(p->cx, where, "expected ':' or '{' after '%s'", name);
  if (!accept_symbol(p, "[")) {
    read_value(p, message, name, where);
  } else if (!accept_symbol(p, "]")) {
    do read_value(p, message, name, where);
    while (accept_symbol(p, ","));
    if (!accept_symbol(p, "]")) hd_raise_at(p->cx, here(p), "expected ',' or ']'");
  }
  if (!accept_symbol(p, ",")) accept_symbol(p, ";");
}

// `closer` is NULL for the whole file.
static void read_fields(parser *p, hd_caffe_field *message, const char *closer) {
  if (++p->depth > DEEPEST) hd_raise_at(p->cx, message->where, "blocks may nest %d deep at most", DEEPEST);
  for (skip_space(p); closer ? !skip(p, closer) : *p->at; skip_space(p)) {
    if (!*p->at)
      hd_raise_at(p->cx, message->where, "the file ends before the '%s' that closes this block", closer);
    read_field(p, message);
  }
  p->depth--;
}

static void free_locale(void *locale) {
  freelocale(locale);
}

static hd_caffe_message read_whole(hd_context *cx, const hd_source *source, bool is_dictionary) {
  parser p = {cx, source, source->text, source->text, .line = 1, .is_dictionary = is_dictionary};
  p.numbers = newlocale(LC_ALL_MASK, "C", (locale_t)0);
  if (!p.numbers) hd_raise(cx, HD_OUT_OF_MEMORY, "out of host memory");
  hd_defer(cx, free_locale, p.numbers);
  hd_caffe_field *root = HD_NEW(cx, hd_caffe_field);
  *root = (hd_caffe_field){.name = "", .where = here(&p)};
  if (is_dictionary && accept_symbol(&p, "{")) read_fields(&p, root, "}");
  read_fields(&p, root, NULL);
  return (hd_caffe_message){cx, root};
}

hd_caffe_message hd_caffe_read_text(hd_context *cx, const hd_source *source) {
  return read_whole(cx, source, false);
}

hd_caffe_message hd_caffe_read_dictionary(hd_context *cx, const hd_source *source) {
  return read_whole(cx, source, true);
}
