#include "compiler/import/onnx/growth.h"

#include "compiler/graph/counts.h"
#include "compiler/import/flow.h"
#include "compiler/import/size_arithmetic.h"

// A value gets room for the fastest growth that its ranges allow, if that takes no more elements than this.
enum { CHEAP_ELEMENTS = 1 << 22 };

static hd_value *size_value(hd_layer *layer, int64_t size) {
  return hd_layer_integers(layer, &(hd_shape){0}, &size);
}

static bool has_own_count(const hd_carried_axis *axis) {
  return axis->varies && !axis->leader;
}

void hd_start_sizes(hd_layer *layer, hd_carried_axes axes) {
  hd_context *cx = layer->cx;
  HD_EACH (each, axes) {
    hd_carried_axis *axis = *each;
    axis->size = axis->leader ? hd_size_add(cx, axis->leader->size, axis->offset) : axis->start;
    if (!has_own_count(axis)) continue;
    axis->size = hd_graph_new_count(cx, layer->name, axis->least, axis->most);
    axis->word =
        hd_graph_set_count(cx, layer->graph, layer->name, axis->size, NULL, size_value(layer, axis->start));
  }
}

// ---- Widening ----

static int64_t least_of(hd_context *cx, int64_t size) {
  return hd_least_size(cx, hd_size_max(cx, size, 0));
}

static int64_t change_of(hd_context *cx, const hd_carried_axis *axis) {
  return hd_size_subtract(cx, axis->next, axis->size);
}

// Axes that change alike share a count, so that a cache and its mask are known to fit each other.
static void begin_to_vary(hd_context *cx, hd_carried_axes axes, hd_carried_axis *axis) {
  axis->varies = true;
  axis->least = least_of(cx, hd_size_min(cx, axis->start, axis->next));
  axis->most = hd_capacity(cx, hd_size_max(cx, axis->start, axis->next));
  for (hd_carried_axis **other = axes.items; *other != axis && !axis->leader; other++) {
    int64_t offset = hd_size_subtract(cx, axis->start, (*other)->start);
    if (!has_own_count(*other) || hd_is_live(cx, offset) || (*other)->least + offset < 0 ||
        change_of(cx, axis) != change_of(cx, *other))
      continue;
    axis->leader = *other;
    axis->offset = offset;
  }
}

// Whether the next size builds on the present sizes, and so may go on growing.
static bool is_cumulative(hd_context *cx, hd_carried_axes axes, const hd_carried_axis *axis) {
  HD_EACH (other, axes)
    if ((*other)->word && hd_depends(cx, hd_size_expr(cx, axis->next), hd_size_expr(cx, (*other)->size)))
      return true;
  return false;
}

static void guess_most(hd_context *cx, hd_carried_axis *axis, int64_t trips) {
  double fastest = (double)(hd_capacity(cx, axis->next) - axis->most);
  double slowest = (double)hd_least_size(cx, hd_size_max(cx, change_of(cx, axis), 1));
  bool is_cheap = fastest * (double)trips * (double)axis->others <= CHEAP_ELEMENTS;
  double most = (double)axis->most + (is_cheap ? fastest : slowest) * (double)trips;
  axis->most = most < INT32_MAX ? (int64_t)most : INT32_MAX;
  axis->is_guessed = true;
}

static bool widen(hd_context *cx, hd_carried_axes axes, hd_carried_axis *axis, int64_t trips) {
  if (axis->leader) {
    bool follows = axis->next == hd_size_add(cx, axis->leader->next, axis->offset) &&
                   axis->leader->least + axis->offset >= 0;
    if (!follows) axis->leader = NULL;
    return !follows;
  }
  bool shrinks = least_of(cx, axis->next) < axis->least;
  bool grows = hd_capacity(cx, axis->next) > axis->most && !axis->is_guessed;
  if (shrinks) axis->least = is_cumulative(cx, axes, axis) ? 0 : least_of(cx, axis->next);
  if (grows && is_cumulative(cx, axes, axis))
    guess_most(cx, axis, trips);
  else if (grows)
    axis->most = hd_capacity(cx, axis->next);
  return shrinks || grows;
}

// All axes that vary are found first, since each may change what is seen of the others.
bool hd_widen_sizes(hd_context *cx, hd_carried_axes axes, int64_t trips) {
  bool has_changed = false;
  HD_EACH (axis, axes) {
    if ((*axis)->varies || (*axis)->next == (*axis)->size) continue;
    begin_to_vary(cx, axes, *axis);
    has_changed = true;
  }
  if (has_changed) return true;
  HD_EACH (axis, axes) has_changed |= (*axis)->varies && widen(cx, axes, *axis, trips);
  return has_changed;
}

// ---- The next iteration ----

void hd_check_next_sizes(hd_layer *layer, hd_carried_axes axes) {
  HD_EACH (axis, axes) {
    if (!has_own_count(*axis)) continue;
    (*axis)->needed = size_value(layer, (*axis)->next);
    if (hd_capacity(layer->cx, (*axis)->next) > (*axis)->most)
      hd_layer_assume_room(layer, (*axis)->needed, (*axis)->most, "elements along an axis");
  }
}

void hd_assign_next_sizes(hd_layer *layer, hd_carried_axes axes) {
  HD_EACH (axis, axes)
    if (has_own_count(*axis))
      hd_graph_set_count(layer->cx, layer->graph, layer->name, (*axis)->size, (*axis)->word, (*axis)->needed);
}

int64_t hd_fitted_next_size(hd_context *cx, const hd_carried_axis *axis) {
  return axis->varies ? hd_size_min(cx, axis->next, hd_capacity(cx, axis->size)) : axis->size;
}
