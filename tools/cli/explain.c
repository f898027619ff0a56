#include "cli/explain.h"

#include "cli/commands.h"
#include "cli/inputs.h"
#include "cli/print.h"

#include <stdlib.h>

static double ratio(double part, double whole) {
  return whole > 0 ? part / whole : 0;
}

rates rates_of(const explanation *e, const hd_launch_report *launch) {
  double gflops = ratio((double)launch->operations / 1e6, launch->ms);
  double gbps = ratio((double)launch->bytes / 1e6, launch->ms);
  return (rates){ratio(launch->ms, e->total_ms), gflops, gbps, ratio(gflops, e->report->peak_gflops),
                 ratio(gbps, e->report->memory_gbps)};
}

// ---- JSON ----

static json_t *count_as_json(int64_t count) {
  return count < 0 ? json_null() : json_integer(count);
}

static json_t *limit_as_json(double limit) {
  return limit > 0 ? json_real(limit) : json_null();
}

static json_t *launch_as_json(const explanation *e, const hd_launch_report *launch) {
  json_t *rules = json_array();
  for (const hd_rule_use *rule = launch->rules; rule < launch->rules + launch->rule_count; rule++)
    json_array_append_new(rules, json_pack("{so so si}", "name", json_name(rule->name), "file",
                                           json_name(rule->file), "line", rule->line));
  rates r = rates_of(e, launch);
  json_t *entry = json_pack("{so so so so}", "label", json_name(launch->label), "layer",
                            json_name(launch->layer), "kernel", json_name(launch->entry), "rules", rules);
  json_object_update_new(entry, json_pack("{sf sf sf sf}", "ms", launch->ms, "share", r.share, "gflops",
                                          r.gflops, "gbps", r.gbps));
  json_object_set_new(entry, "operations", json_integer((json_int_t)launch->operations));
  json_object_set_new(entry, "bytes", json_integer((json_int_t)launch->bytes));
  json_object_set_new(entry, "tasks", json_integer((json_int_t)launch->tasks));
  json_object_set_new(entry, "threads", json_integer((json_int_t)launch->threads));
  json_object_set_new(entry, "shared_bytes", json_integer((json_int_t)launch->shared_bytes));
  json_object_set_new(entry, "registers", count_as_json(launch->registers));
  json_object_set_new(entry, "spill_bytes", count_as_json(launch->spill_bytes));
  return entry;
}

static json_t *report_as_json(const explanation *e) {
  const hd_explain_report *report = e->report;
  json_t *all = json_object(), *launches = json_array();
  for (int i = 0; i < report->launch_count; i++)
    json_array_append_new(launches, launch_as_json(e, hd_explain_report_launch(report, i)));
  json_object_set_new(all, "model", json_name(e->session->opts->model));
  json_object_set_new(all, "device", json_name(report->device_id));
  json_object_set_new(all, "device_name", json_name(report->device_name));
  json_object_set_new(all, "median_ms", json_real(report->whole_ms));
  json_object_set_new(all, "peak_gflops", limit_as_json(report->peak_gflops));
  json_object_set_new(all, "memory_gbps", limit_as_json(report->memory_gbps));
  json_object_set_new(all, "cache_gbps", limit_as_json(report->cache_gbps));
  json_object_set_new(all, "launches", launches);
  return all;
}

// ---- Text ----

static void print_cell(int width, int decimals, double value, bool is_known, const char *unit) {
  if (is_known)
    printf(" %*.*f%s", width - (*unit != 0), decimals, value, unit);
  else
    printf(" %*s", width, "-");
}

static void print_launch(const explanation *e, int index) {
  const hd_launch_report *launch = hd_explain_report_launch(e->report, index);
  rates r = rates_of(e, launch);
  printf("%6d %9.4f %5.1f%%", index, launch->ms, 100 * r.share);
  print_cell(9, 1, r.gflops, launch->operations, "");
  print_cell(5, 0, 100 * r.of_peak, r.of_peak > 0, "%");
  print_cell(7, 1, r.gbps, launch->bytes, "");
  print_cell(6, 0, 100 * r.of_memory, r.of_memory > 0, "%");
  print_cell(4, 0, launch->registers, launch->registers >= 0, "");
  print_cell(5, 0, (double)launch->spill_bytes, launch->spill_bytes >= 0, "");
  fputs("  ", stdout);
  print_name(stdout, launch->label);
  putchar('\n');
  for (const hd_rule_use *rule = launch->rules; rule < launch->rules + launch->rule_count; rule++) {
    printf("%10s", "");
    print_name(stdout, rule->file);
    printf(":%d: ", rule->line);
    print_name(stdout, rule->name);
    putchar('\n');
  }
}

static void print_report(const explanation *e) {
  const hd_explain_report *report = e->report;
  puts("launch        ms  share   GFLOP/s  peak    GB/s memory regs spill  layers, and their rules");
  for (int i = 0; i < report->launch_count; i++) print_launch(e, i);
  printf("\ndevice  %s (", report->device_id);
  print_name(stdout, report->device_name);
  fputs(")\nlimits  ", stdout);
  if (report->peak_gflops > 0 || report->memory_gbps > 0)
    printf("%.0f GFLOP/s, %.1f GB/s from memory", report->peak_gflops, report->memory_gbps);
  else
    fputs("not measured, which needs a compiler for the device", stdout);
  if (report->cache_gbps > 0) printf(", %.1f GB/s from the L2 cache", report->cache_gbps);
  printf("\nmedian  %.4g ms; one by one, the launches take %.4g ms\n", report->whole_ms, e->total_ms);
}

// ---- The command ----

static bool save(const char *path, void (*write)(FILE *, const explanation *), const explanation *e) {
  if (!path) return true;
  char *text = NULL;
  size_t size = 0;
  FILE *memory = open_memstream(&text, &size);
  if (!memory) return FAIL("out of memory");
  write(memory, e);
  bool ok = (fclose(memory) == 0 || FAIL("out of memory")) &&
            session_write(e->session, path, true, (io_bytes){(uint8_t *)text, size});
  free(text);
  return ok;
}

bool explain_command(const options *opts) {
  hd_explain_options wanted = {
      .struct_size = sizeof wanted, .seconds = opts->seconds, .with_code = opts->html};
  session s;
  hd_explain_report *report = NULL;
  bool ok = session_open(opts, &s) && inputs_gather(&s, MISSING_IS_RANDOM) && session_compile(&s) &&
            succeeded(hd_model_explain(s.model, s.inputs, s.input_count, &wanted, &report));
  progress_clear();
  explanation e = {&s, report, 0};
  for (int i = 0; ok && i < report->launch_count; i++) e.total_ms += hd_explain_report_launch(report, i)->ms;
  if (ok && opts->json)
    ok = print_json(report_as_json(&e));
  else if (ok)
    print_report(&e);
  ok = ok && save(opts->html, write_page, &e) && save(opts->trace, write_trace, &e);
  hd_explain_report_destroy(report);
  session_close(&s);
  return ok;
}
