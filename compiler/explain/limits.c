#include "compiler/explain/limits.h"

#include "compiler/measure/values.h"
#include "runtime/capabilities.h"
#include "runtime/program.h"
#include "runtime/system.h"

#include <math.h>
#include <string.h>

enum {
  MEMORY_BYTES = 192 << 20, // well beyond most caches
  STREAMS = 5,
  PRODUCT_SIDE = 4096,
  RUNS = 3, // between two looks at the clock
};

typedef struct {
  hd_model *model;
  const char *op;
  hd_dtype type;
  int input_count;
  hd_shape shapes[2];
  double seconds;
  double operations_per_ns, bytes_per_ns; // of the best run
} probe;

static hd_program *compile(hd_context *cx, const probe *p) {
  hd_graph *graph = hd_graph_create(cx, hd_library_create(cx, NULL, 0));
  hd_value *inputs[2];
  for (int i = 0; i < p->input_count; i++) inputs[i] = hd_graph_input(cx, graph, "", p->type, &p->shapes[i]);
  hd_graph_output(cx, graph, "",
                  hd_graph_apply(cx, graph, "probe", p->op, inputs, p->input_count, NULL).items[0]);
  const hd_compile_settings *own = &p->model->settings;
  hd_compile_settings settings = {.target = own->target, .store = own->store};
  if (own->precision == HD_PRECISION_TF32) settings.precision = HD_PRECISION_TF32;
  return hd_load_in_context(cx, p->model->device, hd_compile_graph(cx, graph, &settings));
}

static void run_probe(hd_context *cx, void *state) {
  probe *p = state;
  hd_program *program = compile(cx, p);
  hd_buffer output = {.size = hd_program_output(program, 0)->size};
  output.data = hd_buffer_create(cx, output.size);
  double bytes = (double)output.size, operations = 0, best_ms = INFINITY;
  hd_tensor inputs[2];
  for (int i = 0; i < p->input_count; i++) {
    size_t size = hd_program_input(program, i)->size;
    // Pages that were never written are all one page. These bytes are an ordinary number in any type.
    inputs[i] = (hd_tensor){p->type, p->shapes[i], memset(hd_buffer_create(cx, size), 0x30, size), size};
    bytes += (double)size;
  }
  for (int i = 0; hd_program_launch(program, i); i++)
    operations += (double)hd_program_launch(program, i)->operations;
  double end_ms = hd_now_ms() + 1e3 * p->seconds;
  do {
    double ms[RUNS];
    hd_check(cx, hd_program_time(program, inputs, p->input_count, &output, 1, RUNS, ms));
    for (int i = 0; i < RUNS; i++)
      if (ms[i] > 0) best_ms = fmin(best_ms, ms[i]);
  } while (hd_now_ms() < end_ms);
  p->operations_per_ns = operations / best_ms / 1e6;
  p->bytes_per_ns = bytes / best_ms / 1e6;
}

static probe measured(probe p) {
  hd_context *cx = hd_context_create();
  if (cx) hd_status_free(hd_protect(cx, run_probe, &p));
  hd_context_destroy(cx);
  return p;
}

// Each task or thread keeps as many sums as hide the latency of its multiplier, and fit its registers.
static double arithmetic_limit(hd_model *model, double seconds) {
  const hd_target *t = &model->device->target;
  int64_t threads = t->max_threads < 256 ? t->max_threads : 256,
          lanes = t->vector_bytes ? t->vector_bytes / 4 : 4;
  hd_shape x = t->is_gpu ? (hd_shape){3, {16 * (int64_t)t->units, 16, threads}}
                         : (hd_shape){3, {32 * (int64_t)t->units, 3, lanes}};
  hd_shape w = {2, {t->is_gpu ? 512 : 4096, 4}};
  return measured((probe){model, "probe_arithmetic", HD_F32, 2, {x, w}, .seconds = seconds})
      .operations_per_ns;
}

static double product_limit(hd_model *model, hd_dtype factors, double seconds) {
  hd_shape square = {2, {PRODUCT_SIDE, PRODUCT_SIDE}};
  return measured((probe){model, "dense", factors, 2, {square, square}, .seconds = seconds})
      .operations_per_ns;
}

static double bandwidth(hd_model *model, uint64_t bytes, double seconds) {
  // An odd number of pieces keeps the streams out of each other's sets in the cache.
  int64_t piece = 256, length = ((int64_t)bytes / (int64_t)sizeof(float) / (STREAMS + 1) / piece | 1) * piece;
  return measured((probe){model, "probe_memory", HD_F32, 1, {{2, {STREAMS, length}}}, .seconds = seconds})
      .bytes_per_ns;
}

void hd_measure_limits(hd_model *model, hd_dtype factors, double seconds, hd_explain_report *report) {
  const hd_target *target = &model->device->target;
  uint64_t cache = (uint64_t)target->l2_bytes * (uint64_t)(target->api == HD_CPU ? target->units : 1);
  uint64_t most = model->device->info.memory_bytes / 8;
  seconds /= 3;
  report->peak_gflops = arithmetic_limit(model, seconds);
  if (hd_target_can(target, HD_HAS_MMA) &&
      (factors != HD_F32 || model->settings.precision == HD_PRECISION_TF32))
    report->peak_gflops = fmax(report->peak_gflops, product_limit(model, factors, seconds));
  report->memory_gbps = bandwidth(model, most && most < MEMORY_BYTES ? most : MEMORY_BYTES, seconds);
  if (cache && cache < MEMORY_BYTES) report->cache_gbps = bandwidth(model, cache / 2, seconds);
}
