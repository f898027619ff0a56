// Resizing one axis of a tensor, given where each output lies among the inputs. Small tables say which inputs
// an output takes, and with what weights. They are constants, unless they depend on a live size.
#ifndef HEDDLE_IMPORT_RESAMPLING_H
#define HEDDLE_IMPORT_RESAMPLING_H

#include "compiler/import/layer.h"

typedef struct {
  int axis;
  int64_t count; // of outputs
  // The place of each output, where input i is at i. If these are constant, they are for the count's
  // capacity.
  hd_value *places;
} hd_resampling;

typedef struct {
  bool is_cubic;         // Keys's filter; else a triangle
  double cubic_a;        // its parameter
  bool excludes_outside; // taps beyond the input are left out, rather than moved to its edge
  int64_t reach;         // the number of taps on each side
  hd_value *narrowing;   // NULL, or a factor for distances, which is below 1 for antialiasing
} hd_resampling_filter;

// Takes the input at each place. The places are integers, and within the input's capacity.
hd_value *hd_layer_pick(hd_layer *layer, hd_value *x, const hd_resampling *how);
// The places are floats. With `excludes_outside`, they may be constant only if the axis's size is.
hd_value *hd_layer_interpolate(hd_layer *layer, hd_value *x, const hd_resampling *how,
                               const hd_resampling_filter *filter);

#endif
