// Sorting and selecting by value, for any format's importer. These work on matrices, a row at a time, and
// give positions as i32.
#ifndef HEDDLE_IMPORT_SELECT_H
#define HEDDLE_IMPORT_SELECT_H

#include "compiler/import/layer.h"

// All of x's elements, as one row.
hd_value *hd_layer_as_row(hd_layer *layer, hd_value *x);
// x[a, at[a, k]], or `missing` for a position of -1.
hd_value *hd_layer_take(hd_layer *layer, hd_value *x, hd_value *at, int64_t missing);

// ---- Compaction ----

// How many flags of each row are true.
hd_value *hd_layer_count_true(hd_layer *layer, hd_value *flags);
// Where the first `count` true flags are. A row with fewer is filled up with -1.
hd_value *hd_layer_first_true(hd_layer *layer, hd_value *flags, int64_t count);
// Where all of them are. The rows are as long as the longest needs, which is a size that comes from data.
hd_value *hd_layer_all_true(hd_layer *layer, hd_value *flags);

// ---- Sorting. NaN is above all other floats, and equal elements keep their order. ----

// Integers in the order of x's elements, or with `smallest` in the reverse order.
hd_value *hd_layer_sort_keys(hd_layer *layer, hd_value *x, bool smallest);
// Whether each element is among the `count` largest of its row.
hd_value *hd_layer_among_largest(hd_layer *layer, hd_value *keys, int64_t count);
// Where the `count` largest elements are, largest first; or the smallest.
hd_value *hd_layer_find_largest(hd_layer *layer, hd_value *x, int64_t count, bool smallest);

// ---- Non-maximum suppression ----

typedef struct {
  hd_value *boxes;        // f32[pictures, N, 1 or classes, 4], with the two low edges first
  hd_value *scores;       // f32[pictures * classes, N]
  hd_value *is_candidate; // a flag for each score
  int64_t classes;
  int64_t most_candidates; // of a row; the best are taken
  hd_value *most_kept;     // of a row, as an i64 scalar
  hd_value *most_overlap;  // an f32 scalar
  double eta;              // see suppress_boxes in ops/select.op
} hd_suppression;

// The boxes that each row keeps, best first, and then -1.
hd_value *hd_layer_suppress(hd_layer *layer, const hd_suppression *what);

#endif
