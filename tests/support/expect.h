// Checking the errors that the runtime and the public API return.
#ifndef HEDDLE_TESTS_EXPECT_H
#define HEDDLE_TESTS_EXPECT_H

#include "tests/support/harness.h"

#include <string.h>

// Fails the test unless the status is an error whose message holds `expected`. Consumes the status.
static inline void expect_error(hd_status status, const char *expected) {
  if (!status || !strstr(hd_status_message(status), expected))
    fail_msg("expected an error with \"%s\", got \"%s\"", expected, hd_status_message(status));
  hd_status_free(status);
}

#endif
