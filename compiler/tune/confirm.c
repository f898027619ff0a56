// Deciding what is kept. Two whole plans run alternately, and each change is judged by the time of every
// kernel that it touches: a chain with its links, and a layout with its neighbours.
#include <math.h>

#include "compiler/measure/values.h"
#include "compiler/tune/tuner.h"
#include "runtime/system.h"

enum { SAMPLES = 9, SAMPLING_MS = 1500, MOST_STRIKES = 2 };
// A trial must look this much faster to be confirmed, and prove this much faster to be kept.
static const double promise = 0.98, proof = 0.99, strike_margin = 0.04;

// ---- Judging ----

typedef struct {
  double ratio; // the median, of the second plan's time to the first's
  bool is_faster, is_slower;
} verdict;

// Faster or slower needs three samples in four to agree.
static verdict judge(const float *first, const float *second, int samples) {
  double ratios[HD_MAX_SAMPLES];
  int wins = 0;
  for (int i = 0; i < samples; i++) {
    ratios[i] = first[i] > 0 ? second[i] / first[i] : 1;
    wins += second[i] < first[i];
  }
  double ratio = hd_median(ratios, samples);
  return (verdict){ratio, ratio <= proof && 4 * wins >= 3 * samples,
                   ratio * proof >= 1 && 4 * wins <= samples};
}

typedef struct {
  hd_config from, to;
  hd_timing timing;
  int *group; // for each site; sites of one group stand or fall together
} comparison;

static void unite(const hd_tuner *t, comparison *c, const hd_site *a, const hd_site *b) {
  int from = c->group[a->number], to = c->group[b->number];
  for (int i = 0; i < t->sites.count; i++)
    if (c->group[i] == from) c->group[i] = to;
}

static bool changes_layouts(const comparison *c, const hd_site *site) {
  const hd_trial *from = c->from[site->number], *to = c->to[site->number];
  return from != site->apart && to != site->apart && !hd_digest_equal(from->layouts, to->layouts);
}

static void group_sites(hd_tuner *t, comparison *c) {
  c->group = HD_ARRAY(t->cx, int, t->sites.count);
  for (int i = 0; i < t->sites.count; i++) c->group[i] = i;
  for (int i = 0; i < t->places.count; i++) {
    const hd_place_timing *before = &c->timing.places[0][i], *after = &c->timing.places[1][i];
    const hd_site *site = t->site_of[i];
    const hd_trial *from = c->from[site->number], *to = c->to[site->number];
    if (before->is_live != after->is_live || (from == site->apart) != (to == site->apart))
      for (int link = 0; link < t->places.items[i].link_count; link++)
        unite(t, c, site, t->site_of[t->places.items[i].links[link]]);
    if (from == to && before->is_live && after->is_live && !hd_digest_equal(before->code, after->code))
      HD_EACH (other, t->sites)
        if (changes_layouts(c, *other)) unite(t, c, site, *other);
  }
}

static verdict judge_group(const hd_tuner *t, const comparison *c, const hd_site *member) {
  float sums[2][HD_MAX_SAMPLES] = {{0}};
  for (int i = 0; i < t->places.count; i++)
    if (c->group[t->site_of[i]->number] == c->group[member->number])
      for (int sample = 0; sample < c->timing.samples; sample++)
        for (int plan = 0; plan < 2; plan++) sums[plan][sample] += c->timing.places[plan][i].ms[sample];
  return judge(sums[0], sums[1], c->timing.samples);
}

static verdict judge_whole(const comparison *c) {
  return judge(c->timing.whole[0], c->timing.whole[1], c->timing.samples);
}

static bool is_alone(const hd_tuner *t, const comparison *c, const hd_site *site) {
  for (int i = 0; i < t->sites.count; i++)
    if (i != site->number && c->group[i] == c->group[site->number]) return false;
  return true;
}

static hd_answer compare(hd_tuner *t, comparison *c, int samples, double ms, bool is_real) {
  hd_timing_request request = hd_timing_for(t, samples, ms);
  request.is_thorough = true;
  request.is_real = is_real;
  t->progress.kernel = NULL;
  hd_answer answer =
      hd_time_plans(t, request, (hd_trial * *[]){hd_plan_of(t, c->from), hd_plan_of(t, c->to)}, &c->timing);
  if (answer.outcome == HD_DONE) group_sites(t, c);
  return answer;
}

void hd_hold(hd_tuner *t, const hd_place_timing *timings) {
  double before = 0, after = 0;
  for (int i = 0; i < t->places.count; i++) t->is_live[i] = timings[i].is_live;
  HD_EACH (site, t->sites) {
    before += (*site)->before_ms;
    after += (*site)->after_ms = t->accepted[(*site)->number]->ms * hd_live_places(t, *site);
  }
  t->report.tuned_ms = before > 0 ? t->report.default_ms * after / before : t->report.default_ms;
}

// ---- Challengers ----

// The fastest trial with the right values, if it takes less than `most_ms`.
static hd_trial *checked_best(hd_tuner *t, const hd_site *site, double most_ms) {
  for (hd_trial *best; (best = hd_best_trial(site)) && best->ms < most_ms && !hd_is_out_of_time(t);)
    if (hd_check_trial(t, best)) return best;
  return NULL;
}

static bool sites_overlap(const hd_tuner *t, const hd_site *a, const hd_site *b) {
  HD_EACH (x, a->places)
    HD_EACH (y, b->places)
      if (hd_places_overlap(t, *x, *y)) return true;
  return false;
}

// What fusing a chain saves at one place.
static double saving_of(const hd_tuner *t, const hd_site *chain) {
  const hd_trial *best = hd_best_trial(chain);
  double links_ms = hd_links_ms(t, chain);
  return best && links_ms > 0 ? links_ms - best->ms : 0;
}

// What would be gained by fusing a chain that is not accepted, or by splitting one that is, beyond a margin.
static double gain_of_reform(const hd_tuner *t, const hd_site *chain) {
  double saving = saving_of(t, chain), gain = hd_live_places(t, chain) ? -saving : saving;
  if (saving == 0 || !chain->is_in_shard) return 0;
  if (!hd_live_places(t, chain))
    for (int i = 0; i < t->places.count; i++)
      if (t->is_live[i] && t->site_of[i]->is_chain && hd_places_overlap(t, i, chain->places.items[0]))
        gain -= saving_of(t, t->site_of[i]);
  return gain - hd_links_ms(t, chain) * (1 - promise + strike_margin * chain->form_strikes);
}

static void take_apart(hd_tuner *t, hd_config to, const hd_site *chain) {
  to[chain->number] = chain->apart;
  const hd_place *place = &t->places.items[chain->places.items[0]];
  for (int i = 0; i < place->link_count && hd_live_places(t, chain); i++) {
    const hd_site *link = t->site_of[place->links[i]];
    hd_trial *best = hd_live_places(t, link) ? NULL : checked_best(t, link, INFINITY);
    if (best) to[link->number] = best;
  }
}

// A chain that takes a place, or leaves it, clears the other chains out of it.
static void reform(hd_tuner *t, hd_config to, hd_site *chain, bool *is_settled) {
  bool is_fusing = !hd_live_places(t, chain);
  hd_trial *fused = is_fusing ? checked_best(t, chain, hd_links_ms(t, chain)) : NULL;
  if (is_fusing && !fused) return;
  HD_EACH (other, t->sites) {
    if (!(*other)->is_chain || !sites_overlap(t, chain, *other)) continue;
    is_settled[(*other)->number] = true;
    if (is_fusing || *other == chain || !hd_live_places(t, *other)) take_apart(t, to, *other);
  }
  if (is_fusing) to[chain->number] = fused;
  chain->form_strikes++;
}

static hd_config choose_challengers(hd_tuner *t) {
  hd_config to = hd_config_copy(t, t->accepted);
  HD_EACH (site, t->sites) {
    if (!(*site)->is_in_shard || !hd_live_places(t, *site)) continue;
    hd_trial *best = checked_best(t, *site, promise * t->accepted[(*site)->number]->ms);
    if (best) to[(*site)->number] = best;
  }
  bool *is_settled = HD_ARRAY(t->cx, bool, t->sites.count);
  for (;;) {
    hd_site *next = NULL;
    double most = 0;
    HD_EACH (site, t->sites) {
      double gain = (*site)->is_chain && !is_settled[(*site)->number] ? gain_of_reform(t, *site) : 0;
      if (gain <= most) continue;
      most = gain;
      next = *site;
    }
    if (!next) return to;
    is_settled[next->number] = true;
    reform(t, to, next, is_settled);
  }
}

// ---- Confirming ----

static int count_changes(const hd_tuner *t, hd_config a, hd_config b) {
  int count = 0;
  for (int i = 0; i < t->sites.count; i++) count += a[i] != b[i];
  return count;
}

static void strike(const hd_tuner *t, hd_trial *trial) {
  const hd_site *site = trial->site;
  if (hd_live_places(t, site) && trial != site->apart && ++trial->strikes >= MOST_STRIKES)
    trial->is_dismissed = true;
}

// Launches that each gain can lose as a whole on a GPU, where they overlap. Half of them then try again.
static void settle(hd_tuner *t, const comparison *c) {
  bool loses_whole = judge_whole(c).is_slower;
  hd_place_timing *timings = HD_COPY(t->cx, hd_place_timing, c->timing.places[0], t->places.count);
  t->accepted = hd_config_copy(t, c->from);
  HD_EACH (each, t->sites) {
    hd_site *site = *each;
    hd_trial *from = c->from[site->number], *to = c->to[site->number];
    verdict v = judge_group(t, c, site);
    if (from != to && is_alone(t, c, site)) {
      to->ms = from->ms * v.ratio;
      to->timings += SAMPLES;
    }
    if (v.is_faster && !loses_whole) {
      t->accepted[site->number] = to;
      if (from != to) site->stale = (int)(site->stale * pow(v.ratio, 16));
      if (from != to) site->form_strikes = 0;
      HD_EACH (place, site->places) timings[*place] = c->timing.places[1][*place];
    } else if (from != to && (!v.is_faster || hd_random_below(t, 2))) {
      strike(t, to);
    }
  }
  hd_hold(t, timings);
}

bool hd_confirm(hd_tuner *t) {
  t->progress.phase = "confirming";
  comparison c = {.from = t->accepted, .to = choose_challengers(t)};
  if (!count_changes(t, c.from, c.to)) return false;
  hd_answer answer = compare(t, &c, SAMPLES, fmin(SAMPLING_MS, (t->end_ms - t->start_ms) / 25), false);
  if (answer.outcome == HD_DONE) settle(t, &c);
  for (int i = 0; i < t->sites.count && answer.outcome != HD_DONE && answer.outcome != HD_LATE; i++)
    if (c.from[i] != c.to[i] && hd_random_below(t, 2)) strike(t, c.to[i]);
  if (count_changes(t, c.from, t->accepted)) hd_output_write(t);
  return true;
}

// ---- The last word ----

static void give_up(hd_tuner *t, const char *why) {
  hd_report_event(t, NULL, hd_format(t->cx, "the defaults are kept, since the tuned network %s", why));
  t->accepted = t->preset;
  t->report.tuned_ms = t->report.default_ms;
  HD_EACH (site, t->sites) (*site)->after_ms = (*site)->before_ms;
}

static void take_figures(hd_tuner *t, const comparison *c) {
  const hd_timing *timing = &c->timing;
  t->report.default_ms = hd_typical_ms(timing->whole[0], timing->samples);
  t->report.tuned_ms = t->report.default_ms * judge_whole(c).ratio;
  HD_EACH (each, t->sites) {
    hd_site *site = *each;
    site->before_ms = site->after_ms = 0;
    HD_EACH (place, site->places) {
      site->before_ms += hd_typical_ms(timing->places[0][*place].ms, timing->samples);
      site->after_ms += hd_typical_ms(timing->places[1][*place].ms, timing->samples);
    }
    // Samples taken in pairs tell a ratio better than two medians do.
    if (is_alone(t, c, site)) site->after_ms = site->before_ms * judge_group(t, c, site).ratio;
  }
}

// Runs a config alternately with the default, on real weights. Returns whether it ran, and gave the same
// outputs.
static bool confirm_whole(hd_tuner *t, comparison *c, double ms) {
  hd_answer answer = compare(t, c, HD_MAX_SAMPLES, fmax(ms - 2 * t->loading_ms, ms / 3), true);
  if (answer.outcome == HD_LATE) return false;
  t->accepted = c->to;
  t->report.is_confirmed = true;
  if (answer.outcome == HD_DONE) take_figures(t, c);
  if (answer.outcome == HD_DONE && !*c->timing.difference) return true;
  give_up(t, answer.outcome == HD_DONE ? hd_format(t->cx, "is wrong: %s", c->timing.difference)
                                       : hd_format(t->cx, "failed: %s", answer.message));
  return false;
}

void hd_confirm_finally(hd_tuner *t, double ms) {
  t->progress.phase = "confirming the whole network";
  double end_ms = hd_now_ms() + ms;
  comparison c = {.from = t->preset, .to = t->accepted};
  t->report.is_confirmed = !count_changes(t, c.from, c.to);
  if (t->report.is_confirmed || !confirm_whole(t, &c, 0.6 * ms)) return;
  // Gains that were each measured against the last can add up to a loss. And one disturbed measurement should
  // not cost the whole run, so a loss is measured again.
  comparison again = {.from = t->preset, .to = hd_config_copy(t, c.to)};
  HD_EACH (site, t->sites)
    if (judge_group(t, &c, *site).is_slower) again.to[(*site)->number] = (*site)->preset;
  if ((count_changes(t, c.to, again.to) || judge_whole(&c).ratio > 1) &&
      count_changes(t, t->preset, again.to))
    confirm_whole(t, &again, fmax(end_ms - hd_now_ms(), 0.4 * ms));
  if (t->report.tuned_ms > t->report.default_ms) give_up(t, "is no faster");
}
