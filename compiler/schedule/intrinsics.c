#include "compiler/schedule/intrinsics.h"

#include <limits.h>
#include <string.h>

#include "compiler/base/text.h"

#define WARP_GROUP                                                                                           \
  .least_sm = 90, .most_sm = 90, .threads = 128, .reads_in_place = true,                                     \
  .begin = "wgmma.fence.sync.aligned;", .commit = "wgmma.commit_group.sync.aligned;",                        \
  .wait = "wgmma.wait_group.sync.aligned 0;", .wait_but_one = "wgmma.wait_group.sync.aligned 1;",            \
  .fence = "fence.proxy.async.shared::cta;"

static const hd_intrinsic intrinsics[] = {
    {"mma_m16n8k16", 80, INT_MAX, .threads = 32, .depth = 16,
     .opcode = "mma.sync.aligned.m16n8k16.row.col.f32.$0.$0.f32"},
    {"mma_m16n8k8_tf32", 80, INT_MAX, .threads = 32, .depth = 8, .is_tf32 = true,
     .opcode = "mma.sync.aligned.m16n8k8.row.col.f32.$0.$0.f32"},
    {"wgmma_m64k16", WARP_GROUP, .depth = 16, .opcode = "wgmma.mma_async.sync.aligned.m64n$1k16.f32.$0.$0"},
    {"wgmma_m64k8_tf32", WARP_GROUP, .depth = 8, .is_tf32 = true,
     .opcode = "wgmma.mma_async.sync.aligned.m64n$1k8.f32.$0.$0"},
};

const hd_intrinsic *hd_intrinsic_find(hd_context *cx, const char *name, const hd_target *target,
                                      hd_location where) {
  hd_text names = {.cx = cx};
  for (const hd_intrinsic *each = intrinsics; each < intrinsics + HD_COUNT(intrinsics); each++) {
    hd_text_item(&names, each->name);
    if (strcmp(each->name, name) != 0) continue;
    if (target->api != HD_CUDA || target->sm < each->least_sm || target->sm > each->most_sm)
      hd_raise_at(cx, where, "%s needs cuda with sm %s %d", name,
                  each->most_sm == each->least_sm ? "==" : ">=", each->least_sm);
    return each;
  }
  hd_raise_at(cx, where, "unknown intrinsic '%s'; there are %s", name, names.chars);
}
