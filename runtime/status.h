// Making and passing on statuses inside the library.
#ifndef HEDDLE_RUNTIME_STATUS_H
#define HEDDLE_RUNTIME_STATUS_H

#include "heddle/runtime.h"

#define HD_PRINTF(format_at, first_at) __attribute__((format(printf, format_at, first_at)))

// Never returns NULL: without memory for the message, it returns a shared out-of-memory status.
hd_status hd_status_make(hd_code code, const char *format, ...) HD_PRINTF(2, 3);

// Puts "CONTEXT: " before the message. Consumes `status`; success stays success.
hd_status hd_status_prefix(hd_status status, const char *format, ...) HD_PRINTF(2, 3);

#define HD_TRY(call)                                                                                         \
  do {                                                                                                       \
    hd_status tried_ = (call);                                                                               \
    if (tried_) return tried_;                                                                               \
  } while (0)

#endif
