#include "cli/commands.h"
#include "cli/inputs.h"
#include "cli/print.h"
#include "heddle/inspect.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

typedef const hd_check_result *result_getter(const hd_verify_report *report, int index);

// ---- JSON ----

// JSON has no infinity.
static json_t *error_as_json(double error) {
  return isfinite(error) ? json_real(error) : json_null();
}

static json_t *results_as_json(const hd_verify_report *report, result_getter *get) {
  json_t *list = json_array();
  for (int i = 0; get(report, i); i++) {
    const hd_check_result *result = get(report, i);
    json_t *entry = json_object();
    json_object_set_new(entry, "name", json_name(result->name));
    json_object_set_new(entry, "layer", json_name(result->layer));
    json_object_set_new(entry, "verdict", json_string(hd_verdict_name(result->verdict)));
    json_object_set_new(entry, "error", error_as_json(result->error));
    json_object_set_new(entry, "drift", error_as_json(result->drift));
    json_object_set_new(entry, "interpreted", json_boolean(result->is_interpreted));
    json_object_set_new(entry, "details", json_name(result->details));
    json_object_set_new(entry, "shapes", json_name(result->shapes));
    json_array_append_new(list, entry);
  }
  return list;
}

static json_t *report_as_json(const session *s, const hd_verify_report *report) {
  json_t *all = json_object();
  json_object_set_new(all, "model", json_name(s->opts->model));
  json_object_set_new(all, "device", json_name(hd_model_device(s->model)->id));
  json_object_set_new(all, "precision", json_string(hd_precision_name(s->opts->precision)));
  json_object_set_new(all, "random_weights", json_boolean(hd_model_has_random_weights(s->model)));
  json_object_set_new(all, "passed", json_boolean(report->passed));
  json_object_set_new(all, "layer", report->layer ? json_name(report->layer) : json_null());
  json_object_set_new(all, "conclusion", json_name(report->conclusion));
  json_object_set_new(all, "kernels", results_as_json(report, hd_verify_report_kernel));
  json_object_set_new(all, "outputs", results_as_json(report, hd_verify_report_output));
  json_object_set_new(all, "expected", results_as_json(report, hd_verify_report_expected));
  return all;
}

// ---- Text ----

static void end_row(const hd_check_result *result) {
  printf("  %-11s  ", hd_verdict_name(result->verdict));
  print_name(stdout, result->name);
  putchar('\n');
  if (result->verdict != HD_REORDERED) return;
  printf("%41s", "");
  print_name(stdout, result->details);
  putchar('\n');
}

// A plan for a range has rows for each set of shapes at which it was checked.
static void start_row(const hd_check_result *result, const char **shapes) {
  if (*result->shapes && strcmp(result->shapes, *shapes) != 0) printf("with inputs of %s\n", result->shapes);
  *shapes = result->shapes;
}

static void print_report(const hd_verify_report *report) {
  const char *shapes = "";
  puts("  kernel    error    drift  verdict      layers");
  for (int kernel = 0, output = 0; kernel < report->kernel_count || output < report->output_count;) {
    const hd_check_result *result = hd_verify_report_kernel(report, kernel),
                          *next = hd_verify_report_output(report, output);
    bool is_kernel = result && (!next || strcmp(next->shapes, result->shapes) == 0);
    start_row(is_kernel ? result : next, &shapes);
    if (is_kernel)
      printf("%8d %8.1e %8.1e", kernel++, result->error, result->drift);
    else
      printf("  output %8s %8.1e", "", (result = hd_verify_report_output(report, output++))->drift);
    end_row(result);
  }
  for (int i = 0; i < report->expected_count; i++) {
    const hd_check_result *result = hd_verify_report_expected(report, i);
    printf(result->verdict == HD_NOT_CHECKED ? "expected %17s" : "expected %8s %8.1e", "", result->drift);
    end_row(result);
  }
  putchar('\n');
  print_lines(stdout, report->conclusion);
}

// ---- The command ----

static bool verify(session *s, const io_archive *archive, hd_verify_report **out_report) {
  hd_named_tensor *expected = allocate((size_t)archive->count, sizeof *expected);
  for (int i = 0; i < archive->count; i++) {
    const io_array *array = &archive->arrays[i];
    expected[i] = (hd_named_tensor){archive->names[i], {array->type, array->shape, array->data, array->size}};
  }
  hd_verify_options wanted = {.struct_size = sizeof wanted,
                              .expected = expected,
                              .expected_count = archive->count,
                              .tolerance = s->opts->tolerance,
                              .interprets_all = s->opts->interpret,
                              .reproducer = s->opts->reproducer,
                              .spans_range = !s->opts->inputs.count && !s->opts->expected};
  bool ok = succeeded(hd_model_verify(s->model, s->inputs, s->input_count, &wanted, out_report));
  progress_clear();
  free(expected);
  return ok;
}

bool verify_command(const options *opts) {
  session s;
  io_archive archive = {0};
  hd_verify_report *report = NULL;
  bool ok = session_open(opts, &s) &&
            (opts->expected ? inputs_read_archive(opts->expected, &archive) &&
                                  inputs_gather_from(&s, &archive, opts->expected)
                            : inputs_gather(&s, MISSING_IS_RANDOM)) &&
            session_compile(&s) && verify(&s, &archive, &report);
  if (ok && opts->json)
    ok = print_json(report_as_json(&s, report));
  else if (ok)
    print_report(report);
  ok = ok && report->passed;
  hd_verify_report_destroy(report);
  io_archive_free(&archive);
  session_close(&s);
  return ok;
}
