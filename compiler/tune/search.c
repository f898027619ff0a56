// Proposing candidates. The space is never written down: each trial tells which choices it met and their
// other values, and a proposal changes some of those. What it leaves unset takes its default, which follows
// the rest.
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "compiler/tune/tuner.h"

enum {
  POOL = 48,          // mutants that the cost model chooses among
  MOST_MISSES = 120,  // in a row, before a site counts as exhausted
  MOST_TRIALS = 4000, // of a site
  MOST_REFUSED = 24,  // that the cost model is told of
  SIMILAR_SITES = 4,  // whose winners are tried
  MOST_FAMILIES = 32,
  YOUNG_FAMILY = 8, // one with fewer trials takes long steps
};
// How much a family of one trial may yet gain, as a logarithm.
static const double family_optimism = 3;
// The cost model is told of nothing slower than this, since how slow a loser is says little.
static const double worst_cost = 0.9, refused_cost = 0.35;
static const double timing_noise = 0.04 * 0.04, refused_noise = 0.15;

typedef struct {
  hd_point asked;    // 0 where the default is wanted
  hd_point expected; // what will probably come of it
} proposal;

int hd_random_below(hd_tuner *t, int count) {
  t->seed = t->seed * UINT64_C(6364136223846793005) + UINT64_C(1442695040888963407);
  return (int)((t->seed >> 32) * (uint64_t)count >> 32);
}

static bool by_chance(hd_tuner *t, int percent) {
  return hd_random_below(t, 100) < percent;
}

bool hd_is_exhausted(const hd_site *site) {
  return !site->is_in_shard || !site->plain || site->misses >= MOST_MISSES ||
         site->trials.count >= MOST_TRIALS;
}

static bool is_timed(const hd_trial *trial) {
  return trial->timings && !trial->is_dismissed;
}

// ---- What has been tried ----

typedef struct {
  char text[33];
} digest_text;

static digest_text text_of(hd_digest digest) {
  digest_text key;
  snprintf(key.text, sizeof key.text, "%llx%llx", (unsigned long long)digest.high,
           (unsigned long long)digest.low);
  return key;
}

static bool was_tried(const hd_site *site, const hd_point *point) {
  return hd_map_get(&site->tried, text_of(hd_digest_of(point, sizeof *point)).text);
}

static void mark_tried(hd_tuner *t, hd_site *site, const hd_point *point) {
  hd_map_put(t->cx, &site->tried, hd_format(t->cx, "%s", text_of(hd_digest_of(point, sizeof *point)).text),
             site);
}

static void set(hd_tuner *t, hd_site *site, hd_point *point, const char *name, const char *value) {
  int axis = hd_axis_number(t->cx, &site->axes, name);
  if (axis >= 0) point->at[axis] = value ? hd_axis_coordinate(t->cx, &site->axes.items[axis], value) : 0;
}

static hd_point point_of(hd_tuner *t, hd_site *site, hd_decisions decisions) {
  hd_point point = {0};
  HD_EACH (decision, decisions)
    if (decision->space.count > 1) set(t, site, &point, decision->setting.name, decision->setting.value);
  return point;
}

static digest_text code_of(const hd_trial *trial) {
  hd_digest digest = {0};
  HD_EACH (entry, trial->entries) hd_digest_add_text(&digest, *entry);
  return text_of(digest);
}

static bool is_rule(const hd_decision *decision) {
  return strcmp(strrchr(decision->setting.name, '.'), ".rule") == 0;
}

// The generic rules are left out: they schedule copies, and seldom decide what the other params should be.
static hd_digest family_of(hd_decisions decisions) {
  hd_digest family = {0};
  HD_EACH (decision, decisions)
    if (is_rule(decision) && strncmp(decision->setting.name, HD_GENERIC_PATH, strlen(HD_GENERIC_PATH)) != 0)
      hd_digest_add_text(&family, decision->setting.value);
  return family;
}

hd_trial *hd_find_twin(hd_tuner *t, const hd_trial *trial) {
  hd_point point = point_of(t, trial->site, trial->decisions);
  mark_tried(t, trial->site, &point);
  return hd_map_get(&trial->site->by_code, code_of(trial).text);
}

hd_trial *hd_add_trial(hd_tuner *t, hd_trial *trial) {
  hd_site *site = trial->site;
  hd_trial *twin = hd_find_twin(t, trial);
  if (twin) return twin;
  trial->point = point_of(t, site, trial->decisions);
  trial->family = family_of(trial->decisions);
  hd_map_put(t->cx, &site->by_code, hd_format(t->cx, "%s", code_of(trial).text), trial);
  HD_PUSH(t->cx, site->trials, trial);
  return trial;
}

// ---- Changing a trial ----

static bool is_allowed(const hd_tuner *t, const char *value) {
  return strcmp(value, HD_NO_CHAIN) != 0 &&
         !(t->options.own_rules_only && strncmp(value + 1, HD_BUILT_IN_RULE, strlen(HD_BUILT_IN_RULE)) == 0);
}

// Any other value, or the nearest of a few draws.
static const char *other_value(hd_tuner *t, const hd_decision *decision) {
  const char *now = decision->setting.value, *nearest = NULL;
  double least = INFINITY;
  for (int draws = by_chance(t, 50) ? 1 : 2 + decision->space.count / 4; draws > 0; draws--) {
    const char *value = decision->space.items[hd_random_below(t, decision->space.count)];
    double distance = fabs((double)strtoll(value, NULL, 10) - (double)strtoll(now, NULL, 10));
    if (strcmp(value, now) == 0 || !is_allowed(t, value) || distance >= least) continue;
    least = distance;
    nearest = value;
  }
  return nearest;
}

static void change(hd_tuner *t, const hd_trial *parent, int which, const char *value, bool frees_rest,
                   proposal *p) {
  const hd_decision *decisions = parent->decisions.items;
  set(t, parent->site, &p->asked, decisions[which].setting.name, value);
  set(t, parent->site, &p->expected, decisions[which].setting.name, value);
  for (int i = which + 1; frees_rest && i < parent->decisions.count; i++)
    if (decisions[i].space.count > 1) set(t, parent->site, &p->asked, decisions[i].setting.name, NULL);
}

// `boldness` is the chance of each further change, in percent.
static proposal mutate(hd_tuner *t, const hd_trial *parent, int boldness) {
  proposal p = {parent->point, parent->point};
  int open[HD_MAX_AXES], count = 0, changes = 1;
  for (int i = 0; i < parent->decisions.count && count < HD_MAX_AXES; i++)
    if (parent->decisions.items[i].space.count > 1 &&
        (!is_rule(&parent->decisions.items[i]) || by_chance(t, 15)))
      open[count++] = i;
  while (changes < count && by_chance(t, boldness)) changes++;
  bool frees_rest = by_chance(t, 25);
  for (int i = 0; i < count && changes; i++) {
    if (hd_random_below(t, count - i) >= changes) continue;
    changes--;
    const hd_decision *decision = &parent->decisions.items[open[i]];
    const char *value = other_value(t, decision);
    if (!value) continue;
    change(t, parent, open[i], value, frees_rest || (is_rule(decision) && by_chance(t, 50)), &p);
    if (is_rule(decision)) break; // another rule has other params, though it may share some
    frees_rest = false;
  }
  return p;
}

// ---- Where proposals come from ----

// Another rule: with its defaults, or with those of the parent's params that it has too.
static bool try_other_rule(hd_tuner *t, const hd_trial *parent, proposal *out) {
  for (int i = 0; i < parent->decisions.count; i++) {
    const hd_decision *decision = &parent->decisions.items[i];
    if (!is_rule(decision)) continue;
    HD_EACH (value, decision->space) {
      if (!is_allowed(t, *value) || strcmp(*value, decision->setting.value) == 0) continue;
      *out = (proposal){parent->point, parent->point};
      change(t, parent, i, *value, parent == parent->site->plain, out);
      if (!was_tried(parent->site, &out->asked)) return true;
    }
  }
  return false;
}

static double unlikeness(const hd_site *a, const hd_site *b) {
  if (a == b || strcmp(a->op, b->op) != 0 || a->sizes.count != b->sizes.count) return INFINITY;
  double distance = 0;
  for (int i = 0; i < a->sizes.count; i++) distance += fabs(a->sizes.items[i] - b->sizes.items[i]);
  return distance;
}

// What won on a similar shape: among one family if that is given, else outright.
static bool try_borrowed(hd_tuner *t, hd_site *site, const hd_digest *family, proposal *out) {
  bool *is_asked = HD_ARRAY(t->cx, bool, t->sites.count);
  for (int asked = 0; asked < SIMILAR_SITES;) {
    const hd_site *nearest = site;
    HD_EACH (other, t->sites)
      if (!is_asked[(*other)->number] && unlikeness(site, *other) < unlikeness(site, nearest))
        nearest = *other;
    if (nearest == site) return false;
    is_asked[nearest->number] = true;
    const hd_trial *winner = NULL;
    HD_EACH (trial, nearest->trials)
      if (is_timed(*trial) && (!family || hd_digest_equal((*trial)->family, *family)) &&
          (!winner || (*trial)->ms < winner->ms))
        winner = *trial;
    if (!winner || winner == nearest->plain) continue;
    asked++;
    out->asked = out->expected = point_of(t, site, winner->decisions);
    if (!was_tried(site, &out->asked)) return true;
  }
  return false;
}

// ---- Families: the trials that chose the same rules ----

typedef struct {
  hd_trial *trials[MOST_TRIALS]; // those that have been timed, fastest first
  int count;
} family;

static int fastest_first(const void *left, const void *right) {
  const hd_trial *a = *(hd_trial *const *)left, *b = *(hd_trial *const *)right;
  double x = is_timed(a) ? a->ms : INFINITY, y = is_timed(b) ? b->ms : INFINITY;
  return (x > y) - (x < y);
}

// A rule's defaults may do it no justice. So a family that is behind is searched for as long as it could
// still win, and the more of it has been seen, the nearer the leader it has to be. The trials are sorted.
static hd_digest choose_family(hd_tuner *t, const hd_site *site) {
  struct {
    const hd_trial *best;
    int count;
  } seen[MOST_FAMILIES] = {{site->trials.items[0], 0}};
  int count = 1, chosen = 0;
  HD_EACH (trial, site->trials) {
    int i = 0;
    while (i < count && !hd_digest_equal(seen[i].best->family, (*trial)->family)) i++;
    if (i == count && count < MOST_FAMILIES && is_timed(*trial)) seen[count++].best = *trial;
    if (i < count) seen[i].count++;
  }
  double least = by_chance(t, 50) ? 0 : -INFINITY;
  for (int i = 1; i < count; i++) {
    double hope = log(seen[i].best->ms / seen[0].best->ms) - family_optimism / sqrt(seen[i].count);
    if (hope >= least) continue;
    least = hope;
    chosen = i;
  }
  return seen[chosen].best->family;
}

// One of the fastest, or any trial at all when those have no new neighbours.
static const hd_trial *choose_parent(hd_tuner *t, const hd_site *site, const family *f) {
  if (!f->count || site->misses > MOST_MISSES / 4)
    return site->trials.items[hd_random_below(t, site->trials.count)];
  int rank = 0;
  while (rank + 1 < f->count && by_chance(t, 55)) rank++;
  return f->trials[rank];
}

static void observe(hd_predictor *p, const hd_point *point, double cost, double noise) {
  p->observations[p->count++] = (hd_observation){point, fmin(cost, worst_cost), noise};
}

// With too many trials, it is fitted to the fastest and to a sample of the others.
static void fit(hd_tuner *t, const hd_site *site, const family *f) {
  hd_predictor *p = t->predictor;
  p->axes = &site->axes;
  p->count = 0;
  for (int i = site->refused.count - 1; i >= 0 && p->count < MOST_REFUSED; i--)
    observe(p, &site->refused.items[i], refused_cost, refused_noise);
  for (int i = 0; i < f->count && p->count < HD_MAX_OBSERVATIONS; i++) {
    const hd_trial *trial = f->trials[i];
    if (i < HD_MAX_OBSERVATIONS / 3 || hd_random_below(t, f->count - i) < HD_MAX_OBSERVATIONS - p->count)
      observe(p, &trial->point, log(trial->ms / f->trials[0]->ms), timing_noise / trial->timings);
  }
  hd_predictor_fit(p);
}

static bool try_mutant(hd_tuner *t, const hd_site *site, hd_digest which, proposal *out) {
  family f = {.count = 0};
  HD_EACH (trial, site->trials)
    if (is_timed(*trial) && hd_digest_equal((*trial)->family, which) && f.count < MOST_TRIALS)
      f.trials[f.count++] = *trial;
  bool is_guided = f.count >= 3 && by_chance(t, 85);
  if (is_guided) fit(t, site, &f);
  double least = INFINITY;
  for (int i = 0; i < POOL && (is_guided || least == INFINITY); i++) {
    proposal p = mutate(t, choose_parent(t, site, &f), f.count < YOUNG_FAMILY && i < POOL / 2 ? 70 : 45);
    if (was_tried(site, &p.asked)) continue;
    double hope = is_guided ? hd_predictor_hope(t->predictor, &p.expected) : 0;
    if (hope >= least) continue;
    least = hope;
    *out = p;
  }
  return least < INFINITY;
}

// ---- Proposing ----

static bool find_proposal(hd_tuner *t, hd_site *site, proposal *out) {
  qsort(site->trials.items, (size_t)site->trials.count, sizeof(hd_trial *), fastest_first);
  hd_digest which = choose_family(t, site);
  const hd_trial *any = site->trials.items[hd_random_below(t, site->trials.count)];
  return (by_chance(t, 35) && try_borrowed(t, site, by_chance(t, 50) ? &which : NULL, out)) ||
         (by_chance(t, 30) && try_other_rule(t, site->plain, out)) ||
         (by_chance(t, 10) && try_other_rule(t, by_chance(t, 70) ? site->trials.items[0] : any, out)) ||
         try_mutant(t, site, which, out);
}

bool hd_propose(hd_tuner *t, hd_site *site, hd_order *out_order) {
  proposal p = {0};
  if (!find_proposal(t, site, &p)) {
    site->misses += 4;
    return false;
  }
  mark_tried(t, site, &p.asked);
  *out_order = (hd_order){.site = site, .point = p.expected};
  for (int i = 0; i < site->axes.count; i++) {
    const hd_axis *axis = &site->axes.items[i];
    if (p.asked.at[i])
      HD_PUSH(t->cx, out_order->settings, (hd_setting){axis->name, axis->values.items[p.asked.at[i] - 1]});
  }
  return true;
}
