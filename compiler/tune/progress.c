#include <math.h>
#include <string.h>

#include "compiler/tune/tuner.h"
#include "runtime/system.h"

enum { REPORT_EVERY_MS = 100 };

bool hd_is_out_of_time(const hd_tuner *t) {
  return t->is_stopped || hd_now_ms() >= t->deadline_ms;
}

static void call_back(hd_tuner *t, const char *event) {
  hd_tune_progress *progress = &t->progress;
  t->reported_ms = hd_now_ms();
  progress->event = event;
  progress->trials = t->report.trials;
  progress->seconds_left = fmax(t->end_ms - t->reported_ms, 0) / 1e3;
  progress->default_ms = t->report.default_ms;
  progress->best_ms = t->report.tuned_ms;
  if (t->options.progress && !t->options.progress(t->options.progress_state, progress)) t->is_stopped = true;
}

void hd_report_progress(hd_tuner *t) {
  if (hd_now_ms() - t->reported_ms >= REPORT_EVERY_MS) call_back(t, NULL);
}

void hd_report_event(hd_tuner *t, const hd_site *site, const char *what) {
  call_back(t, hd_format(t->cx, "%s%s%.*s", site ? site->label : "", site ? ": " : "",
                         (int)strcspn(what, "\n"), what));
}

void hd_report_drop(hd_tuner *t, const hd_site *site, hd_settings settings, const char *why) {
  hd_text choices = {.cx = t->cx};
  HD_EACH (setting, settings)
    hd_text_item(&choices, hd_format(t->cx, "%s = %s", setting->name, setting->value));
  hd_report_event(t, site,
                  hd_format(t->cx, "a candidate was dropped: %.*s [%s]", (int)strcspn(why, "\n"), why,
                            settings.count ? hd_text_string(&choices) : "the defaults"));
}
