#include "cli/commands.h"
#include "cli/inputs.h"
#include "cli/print.h"

#include <signal.h>
#include <stdlib.h>
#include <string.h>

enum { LINE_EVERY_MS = 10000, LABEL_CHARS = 28 };

static volatile sig_atomic_t is_interrupted;

static void interrupt(int signal) {
  (void)signal;
  is_interrupted = 1;
}

// The first signal ends tuning in good order, and a second ends the command at once.
static void catch_interrupts(void) {
  struct sigaction action = {.sa_handler = interrupt, .sa_flags = SA_RESETHAND | SA_RESTART};
  sigaction(SIGINT, &action, NULL);
  sigaction(SIGTERM, &action, NULL);
}

// ---- Progress ----

typedef struct display {
  bool is_terminal;
  double line_ms; // when the last line was printed
} display;

// The end of a layer's name says most, and a line that wraps cannot rewrite itself.
static void shorten(const char *label, char *out) {
  size_t length = strlen(label);
  for (label += length > LABEL_CHARS ? length - LABEL_CHARS : 0; *label; label++)
    *out++ = (char)(*label >= ' ' && *label <= '~' ? *label : '?');
  *out = '\0';
}

static bool show_progress(void *state, const hd_tune_progress *p) {
  display *d = state;
  if (p->event) note("%s", p->event);
  char kernel[LABEL_CHARS + 1], best[64] = "", line[256];
  shorten(p->kernel ? p->kernel : p->phase, kernel);
  if (p->default_ms > 0) snprintf(best, sizeof best, "%.4g -> %.4g ms, ", p->default_ms, p->best_ms);
  snprintf(line, sizeof line, "%.0f s left, %d trials, %s%s", p->seconds_left, p->trials, best, kernel);
  if (d->is_terminal) {
    progress_show(&d->line_ms, line, 0, 0);
  } else if (now_ms() - d->line_ms >= LINE_EVERY_MS) {
    d->line_ms = now_ms();
    note("%s", line);
  }
  return !is_interrupted;
}

// ---- The report ----

static json_t *report_as_json(const session *s, const hd_tune_report *r) {
  json_t *kernels = json_array();
  for (int i = 0; i < r->kernel_count; i++) {
    const hd_tune_kernel *k = hd_tune_report_kernel(r, i);
    json_array_append_new(kernels,
                          json_pack("{so so si si sf sf sb}", "label", json_name(k->label), "key",
                                    json_name(k->key), "count", k->count, "trials", k->trials, "default_ms",
                                    k->default_ms, "tuned_ms", k->tuned_ms, "is_tuned", k->is_tuned));
  }
  return json_pack("{so sf sf sf si si si si si sb sb sb so}", "device",
                   json_name(hd_model_device(s->model)->id), "default_ms", r->default_ms, "tuned_ms",
                   r->tuned_ms, "seconds", r->seconds, "trials", r->trials, "recalled", r->recalled, "pruned",
                   r->pruned, "wrong", r->wrong, "failed", r->failed, "is_confirmed", r->is_confirmed,
                   "is_exhausted", r->is_exhausted, "was_stopped", r->was_stopped, "kernels", kernels);
}

static void print_time(double ms) {
  if (ms > 0)
    printf("%10.4f ", ms);
  else
    printf("%10s ", "-");
}

static void print_row(double default_ms, double tuned_ms, bool is_tuned, int trials) {
  print_time(default_ms);
  print_time(tuned_ms);
  if (is_tuned && default_ms > 0 && tuned_ms > 0)
    printf("%6.2fx ", default_ms / tuned_ms);
  else
    printf("%7s ", "-");
  printf("%7d  ", trials);
}

static void print_report(const hd_tune_report *r, const char *path) {
  puts(" before ms   after ms    gain  trials  kernel");
  for (int i = 0; i < r->kernel_count; i++) {
    const hd_tune_kernel *k = hd_tune_report_kernel(r, i);
    print_row(k->default_ms, k->tuned_ms, k->is_tuned, k->trials);
    print_name(stdout, k->label);
    if (k->count > 1) printf(" and %d more", k->count - 1);
    putchar('\n');
  }
  print_row(r->default_ms, r->tuned_ms, true, r->trials);
  printf("the whole network%s\n\n", r->is_confirmed ? "" : ", estimated");
  printf("%d candidates timed in %.1f s, %d recalled from earlier runs, %d pruned, %d wrong, %d crashed or "
         "hung\n",
         r->trials, r->seconds, r->recalled, r->pruned, r->wrong, r->failed);
  fputs("Use it with --schedule ", stdout);
  print_name(stdout, path);
  putchar('\n');
}

// ---- The commands ----

bool tune_command(const options *opts) {
  double start_ms = now_ms();
  display d = {can_show_progress(), start_ms};
  hd_tune_options tuning = {.struct_size = sizeof tuning,
                            .output = opts->tuned_output,
                            .shard = opts->shard.index,
                            .shard_count = opts->shard.count,
                            .jobs = opts->jobs,
                            .own_rules_only = opts->own_rules,
                            .tries_cudnn = opts->try_cudnn,
                            .spans_range = !opts->inputs.count,
                            .worker = (const char *[]){"/proc/self/exe", "tune-worker", NULL},
                            .progress = show_progress,
                            .progress_state = &d};
  session s;
  hd_tune_report *report = NULL;
  bool ok = session_open(opts, &s) && inputs_gather(&s, MISSING_IS_RANDOM);
  tuning.budget_seconds = opts->budget - (now_ms() - start_ms) / 1e3;
  if (ok && tuning.budget_seconds <= 0) ok = FAIL("the budget ran out while the model was loading");
  if (ok) {
    note("tuning for %s (%s)", hd_model_device(s.model)->id, hd_model_device(s.model)->name);
    catch_interrupts();
    ok = succeeded(hd_model_tune(s.model, s.inputs, s.input_count, &tuning, &report));
  }
  progress_clear();
  if (ok && report->was_stopped)
    note("stopped early; what was found is kept, and the same command goes on from it");
  if (ok && report->is_exhausted) note("finished early, since the rules leave nothing more to try");
  if (ok && opts->json)
    ok = print_json(report_as_json(&s, report));
  else if (ok)
    print_report(report, opts->tuned_output);
  free(report);
  session_close(&s);
  return ok;
}
