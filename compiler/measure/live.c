#include "compiler/measure/live.h"

#include "runtime/program.h"

static hd_expr value_in_run(hd_context *cx, hd_expr e, void *words) {
  const hd_size_variable *variable = hd_size_variable_of(cx, e);
  return variable ? hd_index(cx, ((const int32_t *)words)[variable->number]) : e;
}

static int64_t evaluate(hd_context *cx, hd_expr e, const int32_t *words) {
  e = hd_rewrite(cx, &(hd_rewriter){.rule = value_in_run, .state = (void *)words}, e);
  HD_ASSERT(cx, e->kind == HD_CONST);
  return e->integer;
}

int64_t hd_size_in_run(hd_context *cx, int64_t size, const int32_t *words) {
  return hd_is_live(cx, size) ? evaluate(cx, hd_size_expr(cx, size), words) : size;
}

hd_shape hd_shape_in_run(hd_context *cx, hd_shape shape, const int32_t *words) {
  for (int axis = 0; axis < shape.rank; axis++) {
    int64_t extent = hd_size_in_run(cx, shape.dims[axis], words);
    shape.dims[axis] = extent < 0 ? 0 : extent;
  }
  return shape;
}

const hd_slot *hd_slot_in_run(hd_context *cx, const hd_slot *slot, int rank, const int32_t *words) {
  hd_slot *plain = HD_NEW(cx, hd_slot);
  *plain = (hd_slot){slot->memory, slot->offset, .strides = HD_COPY(cx, int64_t, slot->strides, rank)};
  for (int axis = 0; slot->live_strides && axis < rank; axis++)
    plain->strides[axis] = hd_size_in_run(cx, slot->live_strides[axis], words);
  if (slot->live_offset) plain->offset += evaluate(cx, slot->live_offset, words);
  return plain;
}

const int32_t *hd_keep_words(hd_context *cx, const hd_program *program) {
  return HD_COPY(cx, int32_t, hd_program_sizes(program), hd_program_plan(program)->size_count + 1);
}

static void destroy_view(void *view) {
  hd_program_destroy(view);
}

hd_program *hd_view_in_context(hd_context *cx, hd_context *owner, hd_program *program,
                               const hd_tensor *inputs) {
  hd_program *view;
  hd_check(cx, hd_program_view(program, inputs, &view));
  hd_defer(owner, destroy_view, view);
  return view;
}
