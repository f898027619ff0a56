// Building routines by hand, and running them on each back end.
#ifndef HEDDLE_TESTS_ROUTINES_H
#define HEDDLE_TESTS_ROUTINES_H

#include "compiler/ir/stmt.h"
#include "runtime/device.h"
#include "tests/support/harness.h"

typedef struct {
  hd_context *cx;
  hd_target target;
  hd_device *device; // NULL for a target that is only compiled for
  hd_routine routine;
  HD_VECTOR(void *) data; // of each argument
} workbench;

// Runs `body` for the back end that `state` names: a level of the host's processor such as "avx2", "opencl"
// or "cuda"; or, with no device, "aarch64" or an architecture such as "sm_80". Skips the test if it is
// absent. "opencl" takes the schedules for GPUs on any device, and "opencl-cpu" the device's own.
void run_on_back_end(void **state, void (*body)(hd_context *, workbench *));

// A test that wanted a device to compare values on, and had neither one nor the simulator, is reported as
// compile-only and skipped. It still fails if the compiler does.
typedef struct {
  bool lacked_device, was_simulated;
} value_checks;
extern value_checks values_checked;

// Defines a cmocka test whose body has a context `cx` and a workbench `bench`.
#define BACK_END_TEST(name)                                                                                  \
  static void name##_body(hd_context *cx, workbench *bench);                                                 \
  static void name(void **state) {                                                                           \
    run_on_back_end(state, name##_body);                                                                     \
  }                                                                                                          \
  static void name##_body(__attribute__((unused)) hd_context *cx, workbench *bench)

#define ON(back_end, test)                                                                                   \
  { #test " on " back_end, test, NULL, NULL, back_end }
#define ON_CPUS(test)                                                                                        \
  ON("sse2", test), ON("sse4", test), ON("avx2", test), ON("avx512", test), ON("neon", test)
#define ON_ALL(test)                                                                                         \
  ON_CPUS(test), ON("aarch64", test), ON("opencl", test), ON("cuda", test), ON("sm_80", test)

// Forgets the last routine. The CPU ignores `threads`.
void begin_routine(workbench *bench, int64_t tasks, int64_t threads);

// An argument whose zeroed data ends where an inaccessible page begins. If it fills whole pages, one lies
// before it too.
hd_array *add_argument(workbench *bench, const char *name, hd_dtype type, int64_t elements, bool is_written);
void *data_of(const workbench *bench, const hd_array *argument);
// In private memory, or at the end of the routine's shared or scratch memory.
hd_array *new_local(workbench *bench, const char *name, hd_dtype type, int64_t elements, hd_space space);

hd_expr load_of(hd_context *cx, hd_array *buffer, hd_expr index);
// `lane` may be NULL.
hd_stmt store_to(hd_context *cx, hd_array *buffer, hd_expr index, hd_expr value, hd_expr lane);
// a * factor + b
hd_expr step_of(hd_context *cx, hd_expr a, int64_t factor, hd_expr b);

// The module lives as long as the context.
hd_plan_module compile_routine(workbench *bench, hd_stmt body);
void run_module(workbench *bench, hd_plan_module module);
// Compiles, and runs if there is a device. Returns whether it ran.
bool run_routine(workbench *bench, hd_stmt body);

#endif
