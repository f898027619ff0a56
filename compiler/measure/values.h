// Making up tensors' values, and comparing them.
#ifndef HEDDLE_MEASURE_VALUES_H
#define HEDDLE_MEASURE_VALUES_H

#include "compiler/schedule/stage.h"

// A tensor in a buffer, laid out as its slot says.
typedef struct {
  const hd_slot *slot;
  char *bytes;
} hd_view_of_slot;

// Aligned as a plan's own memory is, and zeroed.
char *hd_buffer_create(hd_context *cx, size_t size);

// `order` is as for hd_slot_create.
hd_view_of_slot hd_dense_view(hd_context *cx, hd_dtype type, const hd_shape *shape, const int *order,
                              const void *bytes);
// Copies views[1] to views[0], whose type may be another.
void hd_copy_view(const hd_shape *shape, const hd_view_of_slot views[2]);
// Of the finite values in a dense array. `out_is_finite` says whether all are, and may be NULL.
double hd_largest_magnitude(hd_dtype type, const void *data, int64_t elements, bool *out_is_finite);

// Gives two layouts of one tensor the same random values: floats in [lowest, 1), and small integers.
void hd_fill_views(const hd_shape *shape, const hd_view_of_slot views[2], uint64_t seed, double lowest);
void hd_fill_dense(hd_dtype type, int64_t elements, void *out, uint64_t seed, double lowest, double highest);
// In place of hd_interpret where only time matters: packing costs far more than running.
void hd_fill_weight(hd_context *cx, hd_func *contents, void *out);

typedef struct {
  int64_t elements, differing;
  double expected, found; // the first that differ
  int64_t at;             // and their place in the reference's memory
  double gap;             // the largest difference; infinite where one value alone is finite
  bool is_blind;          // most of the expected values are not finite, and so prove little
} hd_comparison;

// views[0] is the reference. Floats may differ by `tolerance` times the sum of their own magnitude and the
// tensor's typical one.
hd_comparison hd_compare_views(const hd_shape *shape, const hd_view_of_slot views[2], double tolerance);
// Likewise for a network's real values, whose rounding errors follow the large ones: floats may also differ
// by `tolerance` times `largest`, up to 16 times the typical magnitude, and by `grain`.
hd_comparison hd_compare_real_views(const hd_shape *shape, const hd_view_of_slot views[2], double tolerance,
                                    double largest, double grain);
// For one kernel, whose sums may be ordered and whose factors may be rounded in any way that `type` and the
// precision allow.
double hd_kernel_tolerance(hd_dtype type, hd_precision precision);
const char *hd_comparison_print(hd_context *cx, hd_comparison comparison);

// Sorts the values, of which there is at least one.
double hd_median(double *values, int count);

#endif
