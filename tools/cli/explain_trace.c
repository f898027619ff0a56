// The launches' median times, end to end, with a track for layers above and counters below.
#include "cli/explain.h"
#include "cli/print.h"

#include <string.h>

enum { PROCESS = 1, LAYERS = 1, LAUNCHES = 2 };

static void add_name(json_t *events, const char *kind, int track, const char *name) {
  json_array_append_new(events, json_pack("{ss ss si si s{so}}", "ph", "M", "name", kind, "pid", PROCESS,
                                          "tid", track, "args", "name", json_name(name)));
}

// Times are whole nanoseconds, so that neighbours neither overlap nor leave gaps. The format counts
// microseconds.
static json_t *add_slice(json_t *events, int track, const char *name, int64_t start, int64_t end) {
  json_t *slice = json_pack("{ss so si si sf sf}", "ph", "X", "name", json_name(name), "pid", PROCESS, "tid",
                            track, "ts", (double)start / 1e3, "dur", (double)(end - start) / 1e3);
  json_array_append_new(events, slice);
  return slice;
}

static void add_counters(json_t *events, int64_t time, rates r) {
  const char *names[] = {"GFLOP/s", "GB/s"};
  double values[] = {r.gflops, r.gbps};
  for (int i = 0; i < 2; i++)
    json_array_append_new(events, json_pack("{ss ss si sf s{sf}}", "ph", "C", "name", names[i], "pid",
                                            PROCESS, "ts", (double)time / 1e3, "args", "value", values[i]));
}

static json_t *details_of(const hd_launch_report *launch, rates r) {
  json_t *details = json_pack("{so sf sf sI}", "kernel", json_name(launch->entry), "GFLOP/s", r.gflops,
                              "GB/s", r.gbps, "tasks", (json_int_t)launch->tasks);
  if (launch->rule_count)
    json_object_update_new(details, json_pack("{so so si}", "rule", json_name(launch->rules->name), "file",
                                              json_name(launch->rules->file), "line", launch->rules->line));
  return details;
}

void write_trace(FILE *file, const explanation *e) {
  json_t *events = json_array();
  add_name(events, "process_name", LAYERS, e->report->device_name);
  add_name(events, "thread_name", LAYERS, "layers");
  add_name(events, "thread_name", LAUNCHES, "launches");
  int64_t now = 0, layer_start = 0;
  for (int i = 0; i < e->report->launch_count; i++) {
    const hd_launch_report *launch = hd_explain_report_launch(e->report, i);
    const hd_launch_report *next = hd_explain_report_launch(e->report, i + 1);
    int64_t end = now + (int64_t)(launch->ms * 1e6 + 0.5);
    rates r = rates_of(e, launch);
    add_counters(events, now, r);
    json_object_set_new(add_slice(events, LAUNCHES, launch->label, now, end), "args", details_of(launch, r));
    now = end;
    if (next && strcmp(next->layer, launch->layer) == 0) continue;
    add_slice(events, LAYERS, launch->layer, layer_start, now);
    layer_start = now;
  }
  add_counters(events, now, (rates){0});
  json_t *trace = json_pack("{ss so}", "displayTimeUnit", "ns", "traceEvents", events);
  json_dumpf(trace, file, JSON_ENSURE_ASCII | JSON_REAL_PRECISION(14));
  fputc('\n', file);
  json_decref(trace);
}
