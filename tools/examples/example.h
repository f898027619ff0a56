// What the example programs share: reporting errors, reading arguments and finding their networks.
#ifndef HEDDLE_EXAMPLES_EXAMPLE_H
#define HEDDLE_EXAMPLES_EXAMPLE_H

#include "heddle/heddle.h"

// Prints the message on standard error, and is false.
bool fail(const char *format, ...) __attribute__((format(printf, 1, 2)));
// Prints and frees a status that is not success.
bool succeeded(hd_status status);

// Whether all of `text` is a whole number from `least` up.
bool read_number(const char *text, int least, int *out_number);

// The path of a file of examples/, in ../share/heddle from the program or else in the working folder. Valid
// until the next call.
const char *example_path(const char *name);

#endif
