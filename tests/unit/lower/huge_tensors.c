// Tensors of more than 2^32 elements. Only the few pages that the kernels read are ever touched.
#include "compiler/driver/compile.h"
#include "runtime/program.h"
#include "tests/support/op_runner.h"
#include "tests/support/routines.h"

#include <sys/mman.h>

// Windows of 2x2 at this stride reach each corner of a plane. Only their elements are not zero.
enum {
  BATCH = 3,
  CHANNELS = 5,
  STRIDE = 6666,
  WINDOWS = 4,
  SIDE = (WINDOWS - 1) * STRIDE + 2,
  PLANES = BATCH * CHANNELS
};
static const hd_shape huge = {4, {BATCH, CHANNELS, SIDE, SIDE}};
#define HUGE_BYTES ((size_t)PLANES * SIDE * SIDE * sizeof(float))

// Exact in a float, and so is any sum of these here.
static float value_at(int plane, int row, int column) {
  return (float)(1 + (plane * 2 * WINDOWS + row) * 2 * WINDOWS + column);
}

static int64_t position(int index) {
  return (int64_t)index / 2 * STRIDE + index % 2;
}

static void unmap(void *pages) {
  munmap(pages, HUGE_BYTES);
}

static const float *sparse_tensor(hd_context *cx) {
  float *x =
      mmap(NULL, HUGE_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (x == MAP_FAILED) return NULL;
  hd_defer(cx, unmap, x);
  madvise(x, HUGE_BYTES, MADV_NOHUGEPAGE);
  for (int plane = 0; plane < PLANES; plane++)
    for (int row = 0; row < 2 * WINDOWS; row++)
      for (int column = 0; column < 2 * WINDOWS; column++)
        x[((int64_t)plane * SIDE + position(row)) * SIDE + position(column)] = value_at(plane, row, column);
  return x;
}

static hd_value *apply(hd_context *cx, hd_graph *graph, const char *op, hd_value *a, hd_value *b,
                       const char *attributes) {
  hd_bindings bindings = attributes_from_text(cx, attributes);
  return hd_graph_apply(cx, graph, op, op, (hd_value *[]){a, b}, b ? 2 : 1, &bindings).items[0];
}

enum { SLICED, POOLED, TURNED, GATHERED, RESULTS, CORNERS = PLANES * WINDOWS * WINDOWS };

static hd_program *compile(hd_context *cx, const workbench *bench) {
  hd_graph *graph = hd_graph_create(cx, hd_library_create(cx, NULL, 0));
  hd_value *x = hd_graph_input(cx, graph, "x", HD_F32, &huge);
  hd_value *at = hd_graph_input(cx, graph, "at", HD_I64, &(hd_shape){1, {CORNERS}});
  const char *corners = hd_format(cx, "shape = [%d, %d, %d, %d], step = [1, 1, %d, %d]", BATCH, CHANNELS,
                                  WINDOWS, WINDOWS, STRIDE, STRIDE);
  hd_value *turned = apply(cx, graph, "transpose", x, NULL, "order = [0, 1, 3, 2], inverse = [0, 1, 3, 2]");
  hd_value *flat =
      apply(cx, graph, "reshape", x, NULL, hd_format(cx, "shape = [%zu]", HUGE_BYTES / sizeof(float)));
  hd_graph_output(cx, graph, "sliced", apply(cx, graph, "slice", x, NULL, corners));
  hd_graph_output(cx, graph, "pooled",
                  apply(cx, graph, "max_pool", x, NULL, hd_format(cx, "window = 2, stride = %d", STRIDE)));
  hd_graph_output(cx, graph, "turned", apply(cx, graph, "slice", turned, NULL, corners));
  hd_graph_output(cx, graph, "gathered", apply(cx, graph, "gather", flat, at, "axis = 0"));
  hd_compiled compiled = hd_compile_graph(cx, graph, &(hd_compile_settings){.target = bench->target});
  hd_program *program = hd_load_in_context(cx, bench->device, compiled);
  return program;
}

BACK_END_TEST(reads_reach_every_corner) {
  const float *x = sparse_tensor(cx);
  if (!x) skip(); // the system grants no memory that it could not supply
  int64_t at[CORNERS];
  for (int i = 0; i < CORNERS; i++)
    at[i] = ((int64_t)i / (WINDOWS * WINDOWS) * SIDE + position(i / WINDOWS % WINDOWS * 2 + 1)) * SIDE +
            position(i % WINDOWS * 2);
  float y[RESULTS][CORNERS];
  hd_buffer outputs[RESULTS];
  for (int i = 0; i < RESULTS; i++) outputs[i] = (hd_buffer){y[i], sizeof y[i]};
  const hd_tensor inputs[] = {{HD_F32, huge, x, HUGE_BYTES}, {HD_I64, {1, {CORNERS}}, at, sizeof at}};
  hd_check(cx, hd_program_run(compile(cx, bench), inputs, HD_COUNT(inputs), outputs, RESULTS));
  for (int i = 0; i < CORNERS; i++) {
    int plane = i / (WINDOWS * WINDOWS), row = i / WINDOWS % WINDOWS * 2, column = i % WINDOWS * 2;
    assert_true(y[SLICED][i] == value_at(plane, row, column));
    assert_true(y[POOLED][i] == value_at(plane, row + 1, column + 1));
    assert_true(y[TURNED][i] == value_at(plane, column, row));
    assert_true(y[GATHERED][i] == value_at(plane, row + 1, column));
  }
}

int main(void) {
  const struct CMUnitTest tests[] = {ON_CPUS(reads_reach_every_corner)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}
