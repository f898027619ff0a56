#include "compiler/gpu/passes.h"

static void find_late_product(hd_context *cx, hd_stmt s, void *found) {
  (void)cx;
  *(bool *)found |= hd_is_instruction(s, HD_COMMIT_PRODUCTS);
}

static hd_stmt add_fence(hd_context *cx, hd_stmt s, void *fence) {
  return s->kind == HD_BARRIER ? hd_then(cx, fence, s) : hd_map_children(cx, s, add_fence, fence);
}

hd_stmt hd_fence_barriers(hd_context *cx, hd_stmt s) {
  bool found = false;
  hd_visit_stmts(cx, s, find_late_product, &found);
  return found ? add_fence(cx, s, (void *)hd_instruction_of(cx, HD_ASYNC_FENCE, 0, NULL, 0)) : s;
}
