#include "compiler/gpu/passes.h"

static void find_fence(hd_context *cx, hd_stmt s, void *out_text) {
  (void)cx;
  if (s->kind == HD_INSTRUCTION && s->instruction.fence) *(const char **)out_text = s->instruction.fence;
}

static hd_stmt add_fence(hd_context *cx, hd_stmt s, void *fence) {
  return s->kind == HD_BARRIER ? hd_then(cx, fence, s) : hd_map_children(cx, s, add_fence, fence);
}

hd_stmt hd_fence_barriers(hd_context *cx, hd_stmt s) {
  const char *text = NULL;
  hd_visit_stmts(cx, s, find_fence, &text);
  return text ? add_fence(cx, s, (void *)hd_instruction_stmt(cx, (hd_instruction){.text = text})) : s;
}
