#include "cli/commands.h"
#include "cli/inputs.h"
#include "cli/print.h"
#include "heddle/stream.h"

#include <math.h>
#include <stdlib.h>

enum { LEAST_RUNS = 3, MOST_RUNS = 1000000, MOST_PROFILE_RUNS = 50 };

#define DEFAULT_SECONDS 1.0
#define WARM_UP_SHARE 0.1

typedef struct timing {
  int runs;
  double median_ms, least_ms, most_ms;
  double *launch_ms; // with --profile
} timing;

static int ascending(const void *left, const void *right) {
  double a = *(const double *)left, b = *(const double *)right;
  return (a > b) - (a < b);
}

static hd_status time_with_copies(session *s, int runs, double *out_ms) {
  hd_status status = NULL;
  for (int run = 0; !status && run < runs; run++) {
    double start_ms = now_ms();
    status = hd_program_run(s->program, s->inputs, s->input_count, s->buffers, s->output_count);
    out_ms[run] = now_ms() - start_ms;
    if (hd_model_device_count(s->model) > 1) session_print_notes(s);
  }
  return status;
}

static bool time_runs(session *s, int runs, timing *t) {
  double *ms = allocate((size_t)runs, sizeof *ms);
  bool ok = succeeded(s->opts->with_copies ? time_with_copies(s, runs, ms)
                                           : hd_program_time(s->program, s->inputs, s->input_count,
                                                             s->buffers, s->output_count, runs, ms));
  if (hd_model_device_count(s->model) > 1 && !s->opts->with_copies) session_print_notes(s);
  qsort(ms, (size_t)runs, sizeof *ms, ascending);
  *t = (timing){runs, (ms[(runs - 1) / 2] + ms[runs / 2]) / 2, ms[0], ms[runs - 1], NULL};
  free(ms);
  return ok;
}

// The first runs fault pages in and raise the clocks. They also tell how many runs fill the time.
static bool warm_up(session *s, double seconds, int *out_runs) {
  double end_ms = now_ms() + 1e3 * WARM_UP_SHARE * seconds, each_ms = 0;
  for (int runs = 1; runs < MOST_RUNS && (runs <= 2 || now_ms() < end_ms); runs *= 2) {
    timing t;
    double start_ms = now_ms();
    if (!time_runs(s, runs, &t)) return false;
    each_ms = (now_ms() - start_ms) / runs;
  }
  *out_runs = (int)fmin(fmax(1e3 * seconds / each_ms, LEAST_RUNS), MOST_RUNS);
  return true;
}

static bool measure(session *s, timing *t) {
  const options *opts = s->opts;
  int runs = opts->runs;
  bool warm =
      runs ? time_runs(s, 1, t) : warm_up(s, opts->seconds > 0 ? opts->seconds : DEFAULT_SECONDS, &runs);
  if (!warm || !time_runs(s, runs, t)) return false;
  if (!opts->profile) return true;
  t->launch_ms = allocate((size_t)hd_program_get_info(s->program)->launch_count, sizeof *t->launch_ms);
  return succeeded(hd_program_profile(s->program, s->inputs, s->input_count, s->buffers, s->output_count,
                                      runs < MOST_PROFILE_RUNS ? runs : MOST_PROFILE_RUNS, t->launch_ms));
}

static double gflops(uint64_t operations, double ms) {
  return ms > 0 ? (double)operations / ms / 1e6 : 0;
}

static uint64_t count_operations(const hd_program *program) {
  uint64_t operations = 0;
  for (int i = 0; hd_program_launch(program, i); i++) operations += hd_program_launch(program, i)->operations;
  return operations;
}

static json_t *profile_as_json(const hd_program *program, const double *launch_ms) {
  json_t *list = json_array();
  for (int i = 0; hd_program_launch(program, i); i++) {
    const hd_launch_info *launch = hd_program_launch(program, i);
    json_t *entry = json_object();
    json_object_set_new(entry, "label", json_name(launch->label));
    json_object_set_new(entry, "kernel", json_name(launch->entry));
    json_object_set_new(entry, "ms", json_real(launch_ms[i]));
    json_object_set_new(entry, "gflops", json_real(gflops(launch->operations, launch_ms[i])));
    json_object_set_new(entry, "tasks", json_integer((json_int_t)launch->tasks));
    json_object_set_new(entry, "threads", json_integer(launch->threads));
    json_array_append_new(list, entry);
  }
  return list;
}

static json_t *report_as_json(const session *s, const timing *t) {
  const hd_program_info *info = hd_program_get_info(s->program);
  json_t *report = json_object(), *shapes = json_object();
  for (int i = 0; i < s->input_count; i++) {
    json_t *name = json_name(hd_model_input(s->model, i)->name);
    json_object_set_new(shapes, json_string_value(name),
                        json_string(io_shape_format(&s->inputs[i].shape).text));
    json_decref(name);
  }
  json_object_set_new(report, "model", json_name(s->opts->model));
  json_object_set_new(report, "inputs", shapes);
  json_object_set_new(report, "device", json_name(info->device->id));
  json_object_set_new(report, "device_name", json_name(info->device->name));
  const hd_bundle *bundle = hd_model_bundle(s->model);
  hd_precision precision = bundle ? hd_bundle_get_info(bundle)->precision : s->opts->precision;
  json_t *shares = json_object();
  for (int i = 0; hd_model_device_at(s->model, i); i++)
    json_object_set_new(shares, hd_model_device_at(s->model, i)->id, json_real(session_share(s, i)));
  json_object_set_new(report, "shares", shares);
  json_object_set_new(report, "precision", json_string(hd_precision_name(precision)));
  if (info->variant) json_object_set_new(report, "variant", json_name(info->variant));
  json_object_set_new(report, "runs", json_integer(t->runs));
  json_object_set_new(report, "median_ms", json_real(t->median_ms));
  json_object_set_new(report, "min_ms", json_real(t->least_ms));
  json_object_set_new(report, "max_ms", json_real(t->most_ms));
  json_object_set_new(report, "gflops", json_real(gflops(count_operations(s->program), t->median_ms)));
  json_object_set_new(report, "ready_ms", json_real(s->ready_ms));
  json_object_set_new(report, "compile_ms", json_real(info->compile_ms));
  json_object_set_new(report, "kernels_compiled", json_integer(info->kernels_compiled));
  json_object_set_new(report, "from_cache", json_boolean(info->from_cache));
  json_object_set_new(report, "launches", json_integer(info->launch_count));
  json_object_set_new(report, "arena_bytes", json_integer((json_int_t)info->arena_bytes));
  json_object_set_new(report, "weight_bytes", json_integer((json_int_t)info->weight_bytes));
  if (t->launch_ms) json_object_set_new(report, "profile", profile_as_json(s->program, t->launch_ms));
  return report;
}

static void print_profile(const hd_program *program, const double *launch_ms) {
  int count = hd_program_get_info(program)->launch_count;
  double total_ms = 0;
  for (int i = 0; i < count; i++) total_ms += launch_ms[i];
  puts("launch         ms   share   GFLOP/s    tasks  layers");
  for (int i = 0; i < count; i++) {
    const hd_launch_info *launch = hd_program_launch(program, i);
    printf("%6d %10.4f %6.1f%% %9.1f %8llu  ", i, launch_ms[i],
           total_ms > 0 ? 100 * launch_ms[i] / total_ms : 0, gflops(launch->operations, launch_ms[i]),
           (unsigned long long)launch->tasks);
    print_name(stdout, launch->label);
    putchar('\n');
  }
  printf("   all %10.4f\n\n", total_ms);
}

static void print_report(const session *s, const timing *t) {
  const hd_program_info *info = hd_program_get_info(s->program);
  if (t->launch_ms) print_profile(s->program, t->launch_ms);
  for (int i = 0; hd_model_device_at(s->model, i); i++) {
    printf("device  %s (", hd_model_device_at(s->model, i)->id);
    print_name(stdout, hd_model_device_at(s->model, i)->name);
    putchar(')');
    if (hd_model_device_count(s->model) > 1) printf(", %.0f%% of the batch", 100 * session_share(s, i));
    putchar('\n');
  }
  if (info->variant) {
    fputs("variant ", stdout);
    print_name(stdout, info->variant);
    putchar('\n');
  }
  for (int i = 0; i < s->input_count; i++) {
    fputs("input   ", stdout);
    print_name(stdout, hd_model_input(s->model, i)->name);
    printf(": %s %s\n", hd_dtype_name(s->inputs[i].type), io_shape_format(&s->inputs[i].shape).text);
  }
  printf("ready   %.1f ms, with %d kernels compiled\n", s->ready_ms, info->kernels_compiled);
  printf("plan    %d launches, %.2f MB of weights, %.2f MB of arena\n", info->launch_count,
         (double)info->weight_bytes / 1e6, (double)info->arena_bytes / 1e6);
  printf("median  %.4g ms (%.4g to %.4g in %d run%s), %.1f GFLOP/s\n", t->median_ms, t->least_ms, t->most_ms,
         t->runs, t->runs == 1 ? "" : "s", gflops(count_operations(s->program), t->median_ms));
}

bool bench_command(const options *opts) {
  session s;
  timing t = {0};
  bool ok = session_open(opts, &s) && inputs_gather(&s, MISSING_IS_RANDOM) && session_compile(&s) &&
            measure(&s, &t);
  progress_clear(); // a dynamic model compiles as it runs
  if (ok && opts->json)
    ok = print_json(report_as_json(&s, &t));
  else if (ok)
    print_report(&s, &t);
  free(t.launch_ms);
  session_close(&s);
  return ok;
}
