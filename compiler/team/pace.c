#include "compiler/team/pace.h"

#include <math.h>

enum { STEPS = 64, FIRST_STREAK = 4, LONGEST_STREAK = 128 };

// Of the faster devices' rate. Below it, a device risks more than it can bring.
#define LEAST_HELP 0.03
// Over the fastest device alone. Less may be noise.
#define LEAST_GAIN 0.05

hd_cost hd_cost_between(int64_t few, double few_ms, int64_t many, double many_ms) {
  double mean_ms = many_ms / (double)many,
         each_ms = many > few ? (many_ms - few_ms) / (double)(many - few) : mean_ms;
  each_ms = fmin(fmax(each_ms, 0), mean_ms);
  return (hd_cost){many_ms - each_ms * (double)many, each_ms};
}

static double time_of(hd_cost cost, int64_t samples) {
  return cost.fixed_ms + cost.each_ms * (double)samples;
}

double hd_share_out(const hd_cost *costs, int count, int64_t samples, int64_t *out_samples) {
  int64_t step = (samples + STEPS - 1) / STEPS;
  double end_ms = 0;
  for (int at = 0; at < count; at++) out_samples[at] = 0;
  for (int64_t left = samples; left > 0; left -= step) {
    if (step > left) step = left;
    int best = 0;
    for (int at = 1; at < count; at++)
      if (time_of(costs[at], out_samples[at] + step) < time_of(costs[best], out_samples[best] + step))
        best = at;
    end_ms = fmax(end_ms, time_of(costs[best], out_samples[best] += step));
  }
  return end_ms;
}

double hd_rate_after(double rate, double work, double ms) {
  double latest = work / fmax(ms, 1e-6);
  return rate == HD_UNKNOWN_RATE ? latest : 1 / (0.875 / rate + 0.125 / fmax(latest, rate / 2));
}

// The faster ones are half way through an item, on average, and times vary by about a tenth.
double hd_work_ahead(double work, double own_rate, double faster_rate) {
  return own_rate < LEAST_HELP * faster_rate ? INFINITY : work * (1.1 * faster_rate / own_rate - 1.5);
}

static bool alone_wins(const hd_contest *contest) {
  return contest->rates[true] * (1 + LEAST_GAIN) > contest->rates[false];
}

void hd_contest_count(hd_contest *contest, double work, double now_ms, double spell_ms) {
  if (contest->start_ms == 0) {
    contest->start_ms = now_ms;
    return;
  }
  contest->work += work;
  if (now_ms - contest->start_ms < spell_ms) return;
  double *rate = &contest->rates[contest->is_alone], latest = contest->work / (now_ms - contest->start_ms);
  *rate = *rate == 0 ? latest : (*rate + latest) / 2;
  contest->start_ms = now_ms;
  contest->work = 0;
  if (contest->rates[true] == 0 || (contest->spells_left && !--contest->spells_left)) {
    contest->is_alone = !contest->is_alone; // for one spell
  } else if (!contest->spells_left) {
    bool is_upset = contest->is_alone == alone_wins(contest);
    contest->streak = is_upset || !contest->streak ? FIRST_STREAK : 2 * contest->streak;
    if (contest->streak > LONGEST_STREAK) contest->streak = LONGEST_STREAK;
    contest->spells_left = contest->streak;
    contest->is_alone = alone_wins(contest);
  }
}
