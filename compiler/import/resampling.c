#include "compiler/import/resampling.h"

// A constant table serves every live size, since its reader keeps each index within the input.
static hd_value *live_rows(hd_layer *layer, hd_value *table, const hd_resampling *how) {
  return hd_layer_slice_axis(layer, table, 0, 0, 1, how->count);
}

hd_value *hd_layer_pick(hd_layer *layer, hd_value *x, const hd_resampling *how) {
  hd_value *at = live_rows(layer, how->places, how);
  if (at->is_constant && !hd_is_live(layer->cx, x->shape.dims[how->axis]))
    return hd_layer_gather(layer, x, at, how->axis);
  return hd_layer_apply(layer, "resample_nearest", HD_INPUTS(x, at),
                        HD_ATTRIBUTES(hd_layer_integer(layer, "axis", how->axis)));
}

hd_value *hd_layer_interpolate(hd_layer *layer, hd_value *x, const hd_resampling *how,
                               const hd_resampling_filter *filter) {
  int64_t extent = x->shape.dims[how->axis];
  bool is_constant = how->places->is_constant;
  hd_dtype type = hd_arithmetic_type(x->type), wide = is_constant ? HD_F64 : type;
  if (!is_constant && !filter->is_cubic && !filter->narrowing && !filter->excludes_outside)
    return hd_layer_apply(layer, "resample_linear", HD_INPUTS(x, hd_layer_cast(layer, how->places, type)),
                          HD_ATTRIBUTES(hd_layer_integer(layer, "axis", how->axis)));
  hd_value *narrowing = filter->narrowing ? filter->narrowing : hd_layer_scalar(layer, wide, 1);
  hd_values taps = hd_layer_apply_all(
      layer, "resize_taps",
      HD_INPUTS(hd_layer_cast(layer, how->places, wide), hd_layer_cast(layer, narrowing, wide)),
      HD_ATTRIBUTES(hd_layer_integer(layer, "extent", is_constant ? hd_capacity(layer->cx, extent) : extent),
                    hd_layer_integer(layer, "reach", filter->reach),
                    hd_layer_integer(layer, "is_cubic", filter->is_cubic),
                    hd_layer_real(layer, "a", filter->cubic_a),
                    hd_layer_integer(layer, "excludes_outside", filter->excludes_outside)));
  hd_value *at = live_rows(layer, taps.items[0], how);
  hd_value *weights = live_rows(layer, hd_layer_cast(layer, taps.items[1], type), how);
  return hd_layer_apply(layer, "resample", HD_INPUTS(x, at, weights),
                        HD_ATTRIBUTES(hd_layer_integer(layer, "axis", how->axis)));
}
