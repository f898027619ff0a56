// The cost model: a Gaussian process over one kernel's params, fitted to the candidates timed so far. It
// knows nothing of any op or device, so it serves a user's rules as well as ours.
#ifndef HEDDLE_TUNE_PREDICT_H
#define HEDDLE_TUNE_PREDICT_H

#include "compiler/schedule/choices.h"

enum { HD_MAX_AXES = 64, HD_MAX_OBSERVATIONS = 128 };

// A param or a choice of rule, with every value that has been seen for it.
typedef struct {
  const char *name;
  hd_space_of_values values;
  HD_VECTOR(double) scales; // of each value: its logarithm, or NaN if it is no size
} hd_axis;

typedef HD_VECTOR(hd_axis) hd_axes;

// For each axis, one more than the number of its value; 0 where the candidate has no such choice.
typedef struct {
  uint16_t at[HD_MAX_AXES];
} hd_point;

// The number of the axis, which is added if need be; -1 if there are too many.
int hd_axis_number(hd_context *cx, hd_axes *axes, const char *name);
// The coordinate of the value, which is added if need be.
uint16_t hd_axis_coordinate(hd_context *cx, hd_axis *axis, const char *value);

typedef struct {
  const hd_point *point;
  double cost, noise; // the logarithm of a time, and its variance
} hd_observation;

typedef struct {
  const hd_axes *axes;
  int count;
  hd_observation observations[HD_MAX_OBSERVATIONS];
  double mean, variance;
  double factor[HD_MAX_OBSERVATIONS][HD_MAX_OBSERVATIONS]; // Cholesky's, of the covariance
  double residuals[HD_MAX_OBSERVATIONS];                   // solved by it
} hd_predictor;

// Call it with the first three fields set.
void hd_predictor_fit(hd_predictor *p);
// The cost that the point may hope for: a standard deviation below what is expected.
double hd_predictor_hope(const hd_predictor *p, const hd_point *point);

#endif
