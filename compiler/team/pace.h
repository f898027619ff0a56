// Who gets which work. It is arithmetic on times that others measure.
#ifndef HEDDLE_TEAM_PACE_H
#define HEDDLE_TEAM_PACE_H

#include <stdbool.h>
#include <stdint.h>

// ---- A batch ----

// n samples take fixed_ms + n * each_ms, and none take no time.
typedef struct {
  double fixed_ms, each_ms;
} hd_cost;

// Through two measurements, of `few` and of `many` samples.
hd_cost hd_cost_between(int64_t few, double few_ms, int64_t many, double many_ms);

// Gives each of `count` devices its samples so that the last ends soonest, and returns when. Large batches go
// in steps of about a 64th, so that another measurement seldom asks for other plans.
double hd_share_out(const hd_cost *costs, int count, int64_t samples, int64_t *out_samples);

// ---- A stream. Work is counted in bytes of input. ----

// Above any real one. The next measurement replaces it.
#define HD_UNKNOWN_RATE 1e30

// A moving average of a device's rate, in which one stall counts for little.
double hd_rate_after(double rate, double work, double ms);

// How much work must wait ahead of an item for a slower device to end it no later than the faster ones would.
// Infinite if it would add too little to matter.
double hd_work_ahead(double work, double own_rate, double faster_rate);

// Devices may share cores or memory, and then the fastest does better alone. So a stream runs in spells, with
// and without the others, and tries the losing way ever more seldom. All zero is the start.
typedef struct {
  bool is_alone;
  double start_ms, work; // of this spell
  double rates[2];       // moving averages, by is_alone
  int spells_left, streak;
} hd_contest;

// Counts work that has just ended. A spell lasts at least `spell_ms`.
void hd_contest_count(hd_contest *contest, double work, double now_ms, double spell_ms);

#endif
