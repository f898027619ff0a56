#include "compiler/tune/predict.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

// How unlike two candidates are, for each axis that they differ on. Correlation is exp(-distance).
static const double any_change = 0.06, per_octave = 0.2, other_kind = 0.8, absent = 0.1;

int hd_axis_number(hd_context *cx, hd_axes *axes, const char *name) {
  for (int i = 0; i < axes->count; i++)
    if (strcmp(axes->items[i].name, name) == 0) return i;
  if (axes->count == HD_MAX_AXES) return -1;
  HD_PUSH(cx, *axes, (hd_axis){.name = name});
  return axes->count - 1;
}

uint16_t hd_axis_coordinate(hd_context *cx, hd_axis *axis, const char *value) {
  int found = hd_space_find(axis->values, value);
  if (found >= 0 || axis->values.count == UINT16_MAX) return (uint16_t)(found + 1);
  char *end;
  long long size = strtoll(value, &end, 10);
  HD_PUSH(cx, axis->values, value);
  HD_PUSH(cx, axis->scales, *end || size < 0 ? NAN : size ? log2((double)size) : -1);
  return (uint16_t)axis->values.count;
}

static double covariance(const hd_predictor *p, const hd_point *a, const hd_point *b) {
  double distance = 0;
  for (int i = 0; i < p->axes->count; i++) {
    if (a->at[i] == b->at[i]) continue;
    if (!a->at[i] || !b->at[i]) {
      distance += absent;
      continue;
    }
    const double *scales = p->axes->items[i].scales.items;
    double octaves = fabs(scales[a->at[i] - 1] - scales[b->at[i] - 1]);
    distance += isnan(octaves) ? other_kind : any_change + per_octave * octaves;
  }
  return p->variance * exp(-distance);
}

// Solves factor * x = values, over the first `count` rows, in place. Returns the square of x's length.
static double solve(const hd_predictor *p, double *values, int count) {
  double square = 0;
  for (int row = 0; row < count; row++) {
    double rest = values[row];
    for (int i = 0; i < row; i++) rest -= p->factor[row][i] * values[i];
    values[row] = rest / p->factor[row][row];
    square += values[row] * values[row];
  }
  return square;
}

void hd_predictor_fit(hd_predictor *p) {
  const hd_observation *seen = p->observations;
  p->mean = 0;
  p->variance = 0.01; // even equal timings do not prove that nothing matters
  for (int i = 0; i < p->count; i++) p->mean += seen[i].cost / p->count;
  for (int i = 0; i < p->count; i++) {
    p->residuals[i] = seen[i].cost - p->mean;
    p->variance += p->residuals[i] * p->residuals[i] / p->count;
  }
  for (int row = 0; row < p->count; row++) {
    for (int i = 0; i < row; i++) p->factor[row][i] = covariance(p, seen[row].point, seen[i].point);
    p->factor[row][row] = sqrt(fmax(p->variance - solve(p, p->factor[row], row), 0) + seen[row].noise);
  }
  solve(p, p->residuals, p->count);
}

double hd_predictor_hope(const hd_predictor *p, const hd_point *point) {
  double weights[HD_MAX_OBSERVATIONS], expected = p->mean;
  for (int i = 0; i < p->count; i++) weights[i] = covariance(p, point, p->observations[i].point);
  double explained = solve(p, weights, p->count);
  for (int i = 0; i < p->count; i++) expected += weights[i] * p->residuals[i];
  return expected - sqrt(fmax(p->variance - explained, 0));
}
