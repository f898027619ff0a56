// The tuner's side of HD_JOB_CHECK and HD_JOB_TIME.
#include <math.h>

#include "compiler/measure/values.h"
#include "compiler/tune/tuner.h"

// A plan of candidates may be this many times slower than the default, before it is stopped.
enum { SLOWEST = 20 };
// A kernel has hung if one run outlasts the default's this many times, and the tuner's patience as well.
enum { HUNG = 200 };
// A short network runs several times for each sample, since its first run finds the other plan in the caches.
enum { LONG_RUN_MS = 30, SAMPLE_MS = 8, MOST_REPEATS = 201 };

void hd_dismiss_trial(hd_tuner *t, hd_trial *trial, int *counter, const char *why) {
  trial->is_dismissed = true;
  ++*counter;
  hd_report_drop(t, trial->site, trial->settings, why);
}

bool hd_check_trial(hd_tuner *t, hd_trial *trial) {
  if (trial->is_checked || trial->is_dismissed) return !trial->is_dismissed;
  if (!hd_runner_prepare(t)) return false;
  hd_site *site = trial->site;
  const hd_place *place = &t->places.items[site->places.items[0]];
  hd_trial *trials[HD_MAX_LINKS + 2] = {trial, site->plain};
  int count = site->plain ? 2 : 1;
  for (int i = 0; i < place->link_count; i++)
    if (t->site_of[place->links[i]]->plain) trials[count++] = t->site_of[place->links[i]]->plain;

  t->progress.kernel = site->label;
  hd_message *m = hd_start_job(t, HD_JOB_CHECK);
  hd_put_int(m, site->places.items[0]);
  hd_put_settings(m, trial->settings);
  hd_put_int(m, hd_random_below(t, INT32_MAX));
  hd_put_code(t, trials, count);
  // Where the budget cannot spare the wait for a hang, the candidate is only known to be slow.
  double hung_ms = HUNG * (site->preset->ms > 0 ? site->preset->ms : t->network_ms);
  bool can_tell = hung_ms < (t->end_ms - t->start_ms) / 4;
  double limit_ms = 2 * t->loading_ms + (can_tell ? hung_ms : SLOWEST * t->network_ms);
  hd_answer answer = hd_runner_ask(t, limit_ms);
  if (answer.outcome == HD_LATE) return false;
  if (answer.outcome == HD_DONE) {
    const char *difference = hd_take_text(m);
    HD_TAKE(m, trial->excess_ms);
    if (*difference) hd_dismiss_trial(t, trial, &t->report.wrong, difference);
  } else if (answer.outcome == HD_STUCK && can_tell) {
    hd_dismiss_trial(t, trial, &t->report.failed,
                     hd_format(t->cx, "it hung for %.1f s", (t->patience_ms + limit_ms) / 1e3));
  } else {
    hd_dismiss_trial(t, trial, answer.outcome == HD_FAILED ? &t->report.failed : &t->report.pruned,
                     answer.message);
  }
  trial->is_checked = true;
  return !trial->is_dismissed;
}

hd_trial **hd_plan_of(hd_tuner *t, hd_config config) {
  hd_trial **plan = HD_ARRAY(t->cx, hd_trial *, t->places.count);
  for (int i = 0; i < t->places.count; i++) plan[i] = config[t->site_of[i]->number];
  return plan;
}

hd_timing_request hd_timing_for(const hd_tuner *t, int samples, double ms) {
  double run_ms = t->report.tuned_ms > 0 ? t->report.tuned_ms : LONG_RUN_MS;
  // Candidates may be as slow as the default however fast the accepted plan is, and a hang is waited for in
  // proportion.
  double wanted = fmin(SAMPLE_MS / run_ms, LONG_RUN_MS / t->network_ms);
  int repeats = run_ms >= LONG_RUN_MS ? 1 : (int)fmin(fmax(wanted, 3), MOST_REPEATS);
  return (hd_timing_request){.plans = 2, .samples = samples, .repeats = repeats, .most_ms = ms};
}

hd_answer hd_time_plans(hd_tuner *t, hd_timing_request request, hd_trial **const plans[2], hd_timing *out) {
  if (!hd_runner_prepare(t)) return (hd_answer){.outcome = HD_LATE};
  hd_trials all = {0};
  for (int plan = 0; plan < request.plans; plan++)
    for (int i = 0; i < t->places.count; i++) HD_PUSH(t->cx, all, plans[plan][i]);
  hd_message *m = hd_start_job(t, HD_JOB_TIME);
  HD_PUT(m, request);
  hd_put_code(t, all.items, all.count);
  HD_EACH (trial, all) hd_put_settings(m, (*trial)->settings);
  hd_answer answer =
      hd_runner_ask(t, 4 * t->loading_ms + request.most_ms + 3 * SLOWEST * request.repeats * t->network_ms);
  if (answer.outcome == HD_REFUSED && answer.place >= 0 && t->patience_ms > 0) {
    // It was lowered at the first of its places, and another has other neighbours.
    hd_trial *trial = plans[request.plans - 1][answer.place];
    trial->is_dismissed |= trial != t->accepted[trial->site->number];
    t->report.pruned++;
  }
  if (answer.outcome != HD_DONE) return answer;
  out->difference = hd_take_text(m);
  out->samples = (int)hd_take_int(m);
  HD_TAKE(m, out->loading_ms);
  for (int plan = 0; plan < request.plans; plan++) {
    HD_TAKE(m, out->whole[plan]);
    out->places[plan] = HD_ARRAY(t->cx, hd_place_timing, t->places.count);
    hd_take_into(m, out->places[plan], (size_t)t->places.count * sizeof(hd_place_timing));
  }
  return answer;
}

double hd_typical_ms(const float *ms, int samples) {
  double values[HD_MAX_SAMPLES];
  for (int i = 0; i < samples; i++) values[i] = ms[i];
  return hd_median(values, samples);
}
