// What every unit test needs: cmocka, a context to run in, and seeded random numbers.
#ifndef HEDDLE_TESTS_HARNESS_H
#define HEDDLE_TESTS_HARNESS_H

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "compiler/base/context.h"

// Runs `body` in a new context, and fails the test if it raises.
void run_in_context(void (*body)(hd_context *, void *), void *argument);
// Fails the test unless `body` raises an error whose message holds `expected`.
void expect_raise(void (*body)(hd_context *, void *), void *argument, const char *expected);
// Fails the test, with the message, unless the status is success.
void expect_ok(hd_status status);

// Defines a cmocka test whose body has a context `cx`.
#define CONTEXT_TEST(name)                                                                                   \
  static void name##_body(hd_context *cx, void *unused);                                                     \
  static void name(void **state) {                                                                           \
    run_in_context(name##_body, state);                                                                      \
  }                                                                                                          \
  static void name##_body(hd_context *cx, __attribute__((unused)) void *unused)

// In [lo, hi].
int64_t random_between(uint64_t *seed, int64_t lo, int64_t hi);
// In [-1, 1).
double random_real(uint64_t *seed);

#endif
