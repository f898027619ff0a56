// Rounds. A round is one plan with a candidate at as many places as have one, run alternately with the plan
// that is accepted. Its timings are quick and rough: they steer the search, and confirm.c decides what is
// kept.
#include <math.h>

#include "compiler/tune/tuner.h"
#include "runtime/system.h"

enum { ROUND_SAMPLES = 3, ROUND_MS = 500, HALF_LIFE = 40, MOST_TIMINGS = 3 };

// ---- Sharing the budget out ----

// What one more candidate may be worth: in proportion to the kernel's time, and less the longer that it has
// not improved. The form of a chain that is not accepted gets less, and less again if it is far behind.
static double worth_of(const hd_tuner *t, const hd_site *site) {
  const hd_trial *best = hd_best_trial(site);
  if (hd_is_exhausted(site) || !best) return 0;
  double worth = best->ms / (1 + (double)site->stale / HALF_LIFE);
  if (hd_live_places(t, site)) return worth;
  double links_ms = site->is_chain ? hd_links_ms(t, site) : 0;
  return links_ms > 0 && best->ms > links_ms ? 0.4 * worth * pow(links_ms / best->ms, 4) : 0.4 * worth;
}

// A place of average worth or more gets a candidate in every round. Returns how many a round then has.
static int set_rates(hd_tuner *t) {
  double total = 0, places = 0, candidates = 0, earliest = INFINITY;
  HD_EACH (site, t->sites) {
    (*site)->rate = worth_of(t, *site);
    total += (*site)->rate * (*site)->places.count;
    places += (*site)->rate > 0 ? (*site)->places.count : 0;
  }
  HD_EACH (each, t->sites) {
    hd_site *site = *each;
    site->rate = site->places.count * (total > 0 ? fmin(fmax(site->rate * places / total, 0.01), 1) : 1);
    if (hd_is_exhausted(site)) continue;
    candidates += site->rate;
    earliest = fmin(earliest, site->turn);
  }
  // A site that waited long, or whose worth has risen, neither saves up rounds nor pays for its old rate.
  HD_EACH (site, t->sites) (*site)->turn = fmin(fmax((*site)->turn - earliest - 1, 0), 1 / (*site)->rate);
  return (int)ceil(fmin(candidates, t->places.count));
}

hd_site *hd_site_due(hd_tuner *t) {
  hd_site *due = NULL;
  int waiting = 0, places = 0;
  HD_EACH (site, t->sites) {
    waiting += (*site)->ready.count + (*site)->building;
    places += hd_is_exhausted(*site) ? 0 : (*site)->places.count;
  }
  if (waiting >= t->backlog || !places) return NULL;
  int rounds = (t->backlog + places - 1) / places;
  HD_EACH (each, t->sites) {
    hd_site *site = *each;
    if (hd_is_exhausted(site) || site->ready.count + site->building >= rounds * site->places.count) continue;
    if (!due || site->turn < due->turn) due = site;
  }
  return due;
}

// ---- A round ----

typedef struct {
  hd_trial **plan;
  HD_VECTOR(int) places; // that have a candidate
} round_of_trials;

static bool is_free(const hd_tuner *t, const round_of_trials *r, int place) {
  HD_EACH (taken, r->places)
    if (hd_places_overlap(t, *taken, place)) return false;
  return true;
}

// Any other chain there has to stand aside.
static void put_on_trial(hd_tuner *t, round_of_trials *r, int place, hd_trial *trial) {
  for (int other = 0; other < t->places.count; other++)
    if (t->site_of[other]->is_chain && hd_places_overlap(t, other, place))
      r->plan[other] = t->site_of[other]->apart;
  r->plan[place] = trial;
  HD_PUSH(t->cx, r->places, place);
}

static round_of_trials gather_round(hd_tuner *t) {
  round_of_trials r = {.plan = hd_plan_of(t, t->accepted)};
  int first = hd_random_below(t, t->sites.count), direction = hd_random_below(t, 2) ? 1 : t->sites.count - 1;
  for (int i = 0; i < t->sites.count; i++) {
    hd_site *site = t->sites.items[(first + (int64_t)i * direction) % t->sites.count];
    int shift = hd_random_below(t, site->places.count);
    for (int j = 0; j < site->places.count && site->ready.count; j++) {
      int place = site->places.items[(j + shift) % site->places.count];
      if (!is_free(t, &r, place)) continue;
      hd_trial *trial = site->ready.items[--site->ready.count];
      if (!trial->is_dismissed) put_on_trial(t, &r, place, trial);
    }
  }
  return r;
}

// Of so few samples the least is the best guess, since a disturbance only ever adds time.
static double least_ms(const hd_timing *timing, int plan, int place) {
  double least = INFINITY;
  for (int i = 0; i < timing->samples; i++) least = fmin(least, timing->places[plan][place].ms[i]);
  return fmax(least, 1e-6);
}

// The machine's speed drifts, so a time is scaled by how the accepted plan fared beside it.
static double drift_of(const hd_tuner *t, const hd_timing *timing, int only_place) {
  double known = 0, seen = 0;
  for (int i = 0; i < t->places.count; i++) {
    if (!timing->places[0][i].is_live || (only_place >= 0 && i != only_place)) continue;
    known += t->accepted[t->site_of[i]->number]->ms;
    seen += least_ms(timing, 0, i);
  }
  return known > 0 ? known / seen : 0;
}

static void note_time(hd_tuner *t, hd_trial *trial, double ms) {
  hd_site *site = trial->site;
  const hd_trial *best = hd_best_trial(site), *accepted = t->accepted[site->number];
  if (!trial->timings) {
    t->report.trials++;
    site->stale++;
  }
  trial->ms += (ms - trial->ms) / ++trial->timings;
  // Among many rough timings the best is partly luck, so a leader is timed again.
  bool leads = trial != accepted && (!best || trial->ms <= 1.01 * best->ms);
  if (leads && trial->timings < MOST_TIMINGS && trial->ms > 0.85 * accepted->ms)
    HD_PUSH(t->cx, site->ready, trial);
}

// A plan that fails names no culprit, so each candidate runs alone. If all of them pass, a plan that ran for
// too long loses its slowest, and any other loses them all.
static void find_culprits(hd_tuner *t, const round_of_trials *r, hd_answer answer) {
  hd_trial *slowest = r->plan[r->places.items[0]];
  bool is_found = false;
  HD_EACH (place, r->places) {
    hd_trial *trial = r->plan[*place];
    is_found |= !hd_check_trial(t, trial);
    if (trial->excess_ms > slowest->excess_ms) slowest = trial;
  }
  if (is_found || hd_is_out_of_time(t)) return;
  if (answer.outcome == HD_STUCK && slowest->excess_ms > t->network_ms) {
    hd_dismiss_trial(
        t, slowest, &t->report.pruned,
        hd_format(t->cx, "it was slow to run, %.3g ms more than the default", slowest->excess_ms));
    return;
  }
  const char *why = hd_format(t->cx, "it passed alone, but in a plan with %d candidates %s", r->places.count,
                              answer.message);
  int failures = 0; // the plan counts as one
  HD_EACH (place, r->places)
    hd_dismiss_trial(t, r->plan[*place], answer.outcome == HD_FAILED ? &failures : &t->report.pruned, why);
  t->report.failed += failures > 0;
}

static void run_round(hd_tuner *t) {
  round_of_trials r = gather_round(t);
  if (!r.places.count) return;
  hd_timing timing;
  hd_answer answer = hd_time_plans(t, hd_timing_for(t, ROUND_SAMPLES, ROUND_MS),
                                   (hd_trial * *[]){hd_plan_of(t, t->accepted), r.plan}, &timing);
  bool is_refused = answer.outcome == HD_REFUSED && answer.place >= 0;
  if (answer.outcome != HD_DONE && answer.outcome != HD_LATE && !is_refused) find_culprits(t, &r, answer);
  // The refusal of an accepted kernel is the doing of a neighbour's layout.
  bool is_hopeless = is_refused && !r.plan[answer.place]->is_dismissed;
  HD_EACH (place, r.places) {
    hd_trial *trial = r.plan[*place];
    if (answer.outcome == HD_DONE && timing.places[1][*place].is_live) {
      double drift = drift_of(t, &timing, timing.places[0][*place].is_live ? *place : -1);
      note_time(t, trial, least_ms(&timing, 1, *place) * (drift > 0 ? drift : 1));
    } else if (answer.outcome == HD_DONE || is_hopeless) {
      trial->is_dismissed = ++trial->strikes > 1;
    }
    if (!trial->is_dismissed && !trial->timings) HD_PUSH(t->cx, trial->site->ready, trial);
  }
}

// Only CUDA's timings are safe from builders at work. Elsewhere they share the cores, or the device.
bool hd_explore(hd_tuner *t) {
  bool overlaps = t->model->settings.target.api == HD_CUDA;
  int size = set_rates(t), wanted = size > t->builders.count ? size : t->builders.count;
  double enough_ms = hd_now_ms() + (t->end_ms - t->start_ms) / 20;
  t->backlog = overlaps ? 2 * wanted + t->builders.count : wanted;
  while (hd_builders_are_busy(t) && !hd_is_out_of_time(t)) {
    int ready = hd_count_ready(t);
    bool has_enough = ready >= wanted || (ready && hd_now_ms() > enough_ms);
    if (has_enough && overlaps) break;
    if (has_enough) t->backlog = 0;
    hd_dispatch(t);
  }
  if (!overlaps) t->backlog = 0;
  if (!hd_count_ready(t)) return false;
  do run_round(t);
  while (!overlaps && 2 * hd_count_ready(t) > wanted && !hd_is_out_of_time(t));
  return true;
}
