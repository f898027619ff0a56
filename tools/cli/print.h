// All that the command prints. Text from a model or a file never reaches a terminal or JSON unescaped.
#ifndef HEDDLE_CLI_PRINT_H
#define HEDDLE_CLI_PRINT_H

#include "heddle/runtime.h"

#include <jansson.h>
#include <stdio.h>

// Writes control characters, and bytes that are not UTF-8, as \xNN.
void print_name(FILE *file, const char *text);
// Likewise, but keeps line breaks and tabs.
void print_lines(FILE *file, const char *text);

// A line on standard error, after "heddle: ".
void note(const char *format, ...) __attribute__((format(printf, 1, 2)));

// The same for an error, and is false.
#define FAIL(...) (note(__VA_ARGS__), false)

// Whether the status is success. If not, prints it and frees it.
bool succeeded(hd_status status);

// Zeroed memory. The command ends if there is none.
void *allocate(size_t count, size_t size);

// A JSON string, with \xNN for bytes that are not UTF-8.
json_t *json_name(const char *text);
// Prints it on standard output, and frees it.
bool print_json(json_t *value);

// The library's progress callback: a line that rewrites itself, once the work has lasted long enough to
// notice.
void progress_show(void *state, const char *phase, int done, int total);
void progress_clear(void);

double now_ms(void);

#endif
