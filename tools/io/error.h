// Functions of this library that can fail return false, and leave a message for people in an io_error.
#ifndef HEDDLE_IO_ERROR_H
#define HEDDLE_IO_ERROR_H

#include <stdbool.h>

// The message gives the cause. The caller knows the file, and names it.
typedef struct io_error {
  char message[512];
} io_error;

void io_error_format(io_error *error, const char *format, ...) __attribute__((format(printf, 2, 3)));

// Sets the message, and is false.
#define IO_FAIL(error, ...) (io_error_format(error, __VA_ARGS__), false)
#define IO_OUT_OF_MEMORY(error, size)                                                                        \
  IO_FAIL(error, "out of host memory: %zu bytes were needed", (size_t)(size))

#endif
