#include "compiler/import/select.h"

#include "compiler/graph/counts.h"
#include "compiler/ir/sizes.h"

enum {
  LONGEST_ROW = 1 << 30,
  RUN = 128,          // ranking costs this many steps an element, and each merge a kernel
  LONG_ROW = 1 << 14, // from here on, it pays to rule out whole blocks first
  SHORTEST_BLOCK = 16,
};

static int64_t length_of(const hd_value *rows) {
  return rows->shape.dims[1];
}

static int64_t checked_capacity(hd_layer *layer, const hd_value *rows) {
  int64_t capacity = hd_capacity(layer->cx, length_of(rows));
  if (capacity >= LONGEST_ROW)
    hd_raise(layer->cx, HD_UNSUPPORTED, "it selects among %lld elements, and the limit is 2^30 - 1",
             (long long)capacity);
  return capacity;
}

static hd_value *no_places(hd_layer *layer, const hd_value *rows, int64_t count) {
  return hd_layer_filled(layer, HD_I32, &(hd_shape){2, {rows->shape.dims[0], count}}, -1);
}

hd_value *hd_layer_as_row(hd_layer *layer, hd_value *x) {
  return hd_layer_reshape(layer, x,
                          &(hd_shape){2, {1, hd_size_product(layer->cx, x->shape.dims, x->shape.rank)}});
}

hd_value *hd_layer_take(hd_layer *layer, hd_value *x, hd_value *at, int64_t missing) {
  return hd_layer_apply(layer, "take_places", HD_INPUTS(x, at),
                        HD_ATTRIBUTES(hd_layer_integer(layer, "missing", missing)));
}

// ---- Compaction ----

hd_value *hd_layer_count_true(hd_layer *layer, hd_value *flags) {
  checked_capacity(layer, flags);
  return hd_layer_apply(layer, "count_true", HD_INPUTS(flags), NULL);
}

hd_value *hd_layer_first_true(hd_layer *layer, hd_value *flags, int64_t count) {
  if (!count) return no_places(layer, flags, 0);
  return hd_layer_apply(layer, "true_places", HD_INPUTS(flags),
                        HD_ATTRIBUTES(hd_layer_integer(layer, "count", count)));
}

// The most true flags that a row has, given each row's.
static int64_t longest_count(hd_layer *layer, hd_value *flags, hd_value *counts) {
  if (counts->shape.dims[0] != 1) {
    counts = hd_layer_apply(layer, "reduce_max", HD_INPUTS(counts),
                            HD_ATTRIBUTES(hd_layer_integer(layer, "axis", 0)));
    counts = hd_layer_apply(layer, "max", HD_INPUTS(counts, hd_layer_scalar(layer, HD_I32, 0)), NULL);
  }
  return hd_graph_count(layer->cx, layer->graph, layer->name, counts, 0, checked_capacity(layer, flags));
}

hd_value *hd_layer_all_true(hd_layer *layer, hd_value *flags) {
  return hd_layer_first_true(layer, flags, longest_count(layer, flags, hd_layer_count_true(layer, flags)));
}

// ---- Sorting ----

hd_value *hd_layer_sort_keys(hd_layer *layer, hd_value *x, bool smallest) {
  if (x->type == HD_I32 && !smallest) return x;
  return hd_layer_apply(layer, "sort_key", HD_INPUTS(x),
                        HD_ATTRIBUTES(hd_layer_integer(layer, "smallest", smallest)));
}

hd_value *hd_layer_among_largest(hd_layer *layer, hd_value *keys, int64_t count) {
  checked_capacity(layer, keys);
  hd_value *threshold = hd_layer_apply(layer, "find_threshold", HD_INPUTS(keys),
                                       HD_ATTRIBUTES(hd_layer_integer(layer, "count", count)));
  return hd_layer_apply(layer, "passes_threshold", HD_INPUTS(keys, threshold), NULL);
}

// Where the `count` largest are, in the order of the row.
static hd_value *pick_largest(hd_layer *layer, hd_value *x, int64_t count, bool smallest) {
  hd_context *cx = layer->cx;
  // There are then about as many blocks as there are elements in the best of them.
  int64_t capacity = hd_capacity(cx, length_of(x)), length = 1;
  while (4 * length * length <= 2 * capacity / hd_capacity(cx, count)) length *= 2;
  if (capacity < LONG_ROW || length < SHORTEST_BLOCK)
    return hd_layer_first_true(
        layer, hd_layer_among_largest(layer, hd_layer_sort_keys(layer, x, smallest), count), count);

  hd_binding size = hd_layer_integer(layer, "length", length),
             order = hd_layer_integer(layer, "smallest", smallest);
  hd_value *peaks = hd_layer_apply(layer, "block_keys", HD_INPUTS(x), HD_ATTRIBUTES(size, order));
  hd_value *blocks = pick_largest(layer, peaks, hd_size_apply(cx, HD_MIN, count, length_of(peaks)), false);
  hd_value *keys = hd_layer_apply(layer, "keys_in_blocks", HD_INPUTS(x, blocks), HD_ATTRIBUTES(size, order));
  return hd_layer_apply(layer, "places_in_blocks", HD_INPUTS(blocks, pick_largest(layer, keys, count, false)),
                        HD_ATTRIBUTES(size));
}

// Where the `count` largest keys are, in order. All are sorted, unless they make a single run.
static hd_value *sort(hd_layer *layer, hd_value *keys, int64_t count) {
  hd_context *cx = layer->cx;
  int64_t capacity = hd_capacity(cx, length_of(keys)), length = capacity < RUN ? capacity : RUN;
  hd_value *runs = hd_layer_apply(
      layer, "rank_runs", HD_INPUTS(keys),
      HD_ATTRIBUTES(hd_layer_integer(layer, "length", length),
                    hd_layer_integer(layer, "count", hd_size_apply(cx, HD_MIN, count, length))));
  while (length < capacity) {
    length *= 2;
    runs = hd_layer_apply(
        layer, "merge_runs", HD_INPUTS(keys, runs),
        HD_ATTRIBUTES(hd_layer_integer(layer, "count", hd_size_apply(cx, HD_MIN, count, length))));
  }
  return hd_layer_apply(layer, "first_run", HD_INPUTS(runs),
                        HD_ATTRIBUTES(hd_layer_integer(layer, "count", count)));
}

hd_value *hd_layer_find_largest(hd_layer *layer, hd_value *x, int64_t count, bool smallest) {
  int64_t capacity = checked_capacity(layer, x);
  if (!count || !capacity) return no_places(layer, x, count);
  if (count == length_of(x) || capacity <= RUN)
    return sort(layer, hd_layer_sort_keys(layer, x, smallest), count);
  hd_value *picked = pick_largest(layer, x, count, smallest);
  hd_value *keys = hd_layer_sort_keys(layer, hd_layer_take(layer, x, picked, 0), smallest);
  return hd_layer_take(layer, picked, sort(layer, keys, count), 0);
}

// ---- Non-maximum suppression ----

hd_value *hd_layer_suppress(hd_layer *layer, const hd_suppression *what) {
  hd_context *cx = layer->cx;
  hd_value *found = hd_layer_count_true(layer, what->is_candidate);
  int64_t longest = longest_count(layer, what->is_candidate, found);
  int64_t taken = hd_size_apply(cx, HD_MIN, longest, what->most_candidates), kept = taken;
  if (what->most_kept->is_constant) {
    int64_t most = *(const int64_t *)hd_value_data(cx, what->most_kept);
    kept = hd_size_apply(cx, HD_MIN, taken, most < 0 ? 0 : most > LONGEST_ROW ? LONGEST_ROW : most);
  }
  if (!kept) return no_places(layer, what->scores, 0);

  hd_value *at = hd_layer_first_true(layer, what->is_candidate, longest);
  hd_value *keys = hd_layer_take(layer, hd_layer_sort_keys(layer, what->scores, false), at, INT32_MIN);
  at = hd_layer_take(layer, at, hd_layer_find_largest(layer, keys, taken, false), -1);
  hd_value *boxes = hd_layer_apply(layer, "take_boxes", HD_INPUTS(what->boxes, at),
                                   HD_ATTRIBUTES(hd_layer_integer(layer, "classes", what->classes)));
  return hd_layer_apply(
      layer, "suppress_boxes", HD_INPUTS(boxes, at, found, what->most_kept, what->most_overlap),
      HD_ATTRIBUTES(hd_layer_integer(layer, "count", kept), hd_layer_real(layer, "eta", what->eta)));
}
