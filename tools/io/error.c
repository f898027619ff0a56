#include "io/error.h"

#include <stdarg.h>
#include <stdio.h>

void io_error_format(io_error *error, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(error->message, sizeof error->message, format, arguments);
  va_end(arguments);
}
