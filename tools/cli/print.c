#include "cli/print.h"

#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum { PROGRESS_DELAY_MS = 300 };

static bool progress_is_shown;

// The length of the UTF-8 sequence that starts here, or 0 if it is not valid.
static int decode_utf8(const unsigned char *text, uint32_t *out_code) {
  static const uint32_t least[] = {0, 0, 0x80, 0x800, 0x10000};
  int length = *text < 0x80   ? 1
               : *text < 0xc0 ? 0
               : *text < 0xe0 ? 2
               : *text < 0xf0 ? 3
               : *text < 0xf8 ? 4
                              : 0;
  uint32_t code = length == 1 ? *text : *text & (0x7fU >> length);
  for (int i = 1; i < length; i++) {
    if ((text[i] & 0xc0) != 0x80) return 0;
    code = code << 6 | (text[i] & 0x3f);
  }
  *out_code = code;
  return code < least[length] || code > 0x10ffff || (code >= 0xd800 && code <= 0xdfff) ? 0 : length;
}

static bool is_printable(uint32_t code) {
  bool control = code < 0x20 || (code >= 0x7f && code < 0xa0);
  bool reorders_text = (code >= 0x202a && code <= 0x202e) || (code >= 0x2066 && code <= 0x2069);
  return !control && !reorders_text;
}

static bool is_printable_or_space(uint32_t code) {
  return code == '\n' || code == '\t' || is_printable(code);
}

// With no `keep`, all valid UTF-8 stays.
static void print_escaped(FILE *file, const char *text, bool (*keep)(uint32_t code)) {
  for (const unsigned char *at = (const unsigned char *)text; *at;) {
    uint32_t code = 0;
    int length = decode_utf8(at, &code);
    if (length && (!keep || keep(code))) {
      fwrite(at, 1, (size_t)length, file);
      at += length;
    } else {
      fprintf(file, "\\x%02x", *at++);
    }
  }
}

void print_name(FILE *file, const char *text) {
  print_escaped(file, text, is_printable);
}

void print_lines(FILE *file, const char *text) {
  print_escaped(file, text, is_printable_or_space);
}

static _Noreturn void run_out_of_memory(void) {
  fputs("heddle: out of memory\n", stderr);
  exit(1);
}

void *allocate(size_t count, size_t size) {
  void *memory = calloc(count ? count : 1, size);
  if (!memory) run_out_of_memory();
  return memory;
}

static void print_message(const char *text, bool (*keep)(uint32_t code)) {
  progress_clear();
  fputs("heddle: ", stderr);
  print_escaped(stderr, text, keep);
  fputc('\n', stderr);
}

void note(const char *format, ...) {
  char *text = NULL;
  va_list arguments;
  va_start(arguments, format);
  int length = vasprintf(&text, format, arguments);
  va_end(arguments);
  if (length < 0) run_out_of_memory();
  print_message(text, is_printable);
  free(text);
}

bool succeeded(hd_status status) {
  if (!status) return true;
  print_message(hd_status_message(status), is_printable_or_space);
  hd_status_free(status);
  return false;
}

json_t *json_name(const char *text) {
  char *valid = NULL;
  size_t size = 0;
  FILE *memory = open_memstream(&valid, &size);
  if (!memory) run_out_of_memory();
  print_escaped(memory, text, NULL);
  if (fclose(memory)) run_out_of_memory();
  json_t *value = json_string(valid);
  free(valid);
  return value;
}

bool print_json(json_t *value) {
  if (!value) return FAIL("cannot make the JSON text");
  json_dumpf(value, stdout, JSON_INDENT(2) | JSON_ENSURE_ASCII | JSON_REAL_PRECISION(6));
  putchar('\n');
  json_decref(value);
  return true;
}

void progress_show(void *state, const char *phase, int done, int total) {
  const double *start_ms = state;
  if (now_ms() - *start_ms < PROGRESS_DELAY_MS) return;
  fprintf(stderr, "\rheddle: %s", phase);
  if (total > 0) fprintf(stderr, ", %d of %d", done, total);
  fputs("\33[K", stderr);
  fflush(stderr);
  progress_is_shown = true;
}

void progress_clear(void) {
  if (!progress_is_shown) return;
  fputs("\r\33[K", stderr);
  fflush(stderr);
  progress_is_shown = false;
}

double now_ms(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return (double)time.tv_sec * 1e3 + (double)time.tv_nsec / 1e6;
}
