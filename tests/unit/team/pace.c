// The arithmetic of sharing work, on made-up times.
#include "compiler/team/pace.h"

#include <math.h>

#include "tests/support/harness.h"

static void no_other_division_of_a_batch_ends_sooner(void **state) {
  (void)state;
  uint64_t seed = 1;
  for (int trial = 0; trial < 500; trial++) {
    hd_cost costs[2];
    for (int at = 0; at < 2; at++)
      costs[at] = (hd_cost){(double)random_between(&seed, 0, 30), exp(3 * random_real(&seed))};
    int64_t samples = random_between(&seed, 1, 64), shares[2];
    double ms = hd_share_out(costs, 2, samples, shares), best_ms = INFINITY;
    assert_int_equal(shares[0] + shares[1], samples);
    for (int64_t first = 0; first <= samples; first++)
      best_ms =
          fmin(best_ms,
               fmax(first ? costs[0].fixed_ms + costs[0].each_ms * (double)first : 0,
                    first < samples ? costs[1].fixed_ms + costs[1].each_ms * (double)(samples - first) : 0));
    assert_true(ms <= best_ms * (1 + 1e-12));
  }
}

static void a_cost_is_never_negative(void **state) {
  (void)state;
  hd_cost line = hd_cost_between(2, 5, 10, 9), steep = hd_cost_between(2, 1, 10, 20),
          falling = hd_cost_between(2, 9, 10, 5);
  assert_true(line.fixed_ms == 4 && line.each_ms == 0.5);
  assert_true(steep.fixed_ms == 0 && steep.each_ms == 2);
  assert_true(falling.fixed_ms == 5 && falling.each_ms == 0);
}

static void a_slow_device_takes_only_what_it_ends_in_time(void **state) {
  (void)state;
  assert_true(hd_work_ahead(1, 1, 1) <= 0);
  assert_true(hd_work_ahead(1, 1, 10) >= 9);
  assert_true(isinf(hd_work_ahead(1, 1, 100)));
}

static void a_rate_follows_a_change_but_not_a_stall(void **state) {
  (void)state;
  assert_true(hd_rate_after(10, 10, 1000) > 8);
  double rate = hd_rate_after(HD_UNKNOWN_RATE, 10, 1);
  assert_true(rate == 10);
  for (int run = 0; run < 60; run++) rate = hd_rate_after(rate, 10, 10);
  assert_true(fabs(rate - 1) < 0.01);
}

// The mean rate over 20 seconds, where the rates with and without help change half way.
static double simulate(const double before[2], const double after[2]) {
  hd_contest contest = {0};
  double work = 0;
  for (double now_ms = 1; now_ms < 20001; work++) {
    now_ms += 1 / (now_ms < 10001 ? before : after)[contest.is_alone];
    hd_contest_count(&contest, 1, now_ms, 20);
  }
  return work / 20000;
}

static void help_is_kept_only_while_it_helps(void **state) {
  (void)state;
  const double helps[] = {2, 1}, hinders[] = {0.5, 1};
  assert_true(simulate(helps, helps) > 0.98 * 2);
  assert_true(simulate(hinders, hinders) > 0.98);
  assert_true(simulate(helps, hinders) > 0.95 * 1.5);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(no_other_division_of_a_batch_ends_sooner),
      cmocka_unit_test(a_cost_is_never_negative),
      cmocka_unit_test(a_slow_device_takes_only_what_it_ends_in_time),
      cmocka_unit_test(a_rate_follows_a_change_but_not_a_stall),
      cmocka_unit_test(help_is_kept_only_while_it_helps),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
