#include "compiler/lower/side_by_side.h"

#include "compiler/lower/joined.h"
#include "runtime/host.h"

enum {
  MOST_ARGUMENTS = 16,           // the 256 bytes that every device takes
  MOST_ARGUMENTS_IN_TURNS = 255, // with the counters, the 4 KiB that NVIDIA's driver takes
  MOST_MEMBERS_IN_TURNS = 12,
  MOST_THREADS = 256,
  // For each compute unit. A joined launch has the registers and shared memory of its greediest member, which
  // would slow a larger one.
  SMALL_BLOCKS = 8,
  SMALL_THREADS = 1024,
  BRIEF_WORK = 400000, // operations, and bytes
  BRIEFEST_WORK = 100000,
};

// ---- Independent launches ----

typedef struct {
  hd_launches members;
  int arguments;
  bool is_open; // to more members
} group;

typedef HD_VECTOR(group) group_list;

// The first groups that may read a memory, and write it. The writers of a concatenation's parts do not wait
// for one another.
typedef struct {
  int read, write;
} earliest;

static earliest *earliest_for(hd_context *cx, hd_map *known, const hd_memory *memory) {
  if (!hd_map_get(known, memory)) hd_map_put(cx, known, memory, HD_NEW(cx, earliest));
  return hd_map_get(known, memory);
}

// Some devices allow a kernel with many registers only half of their largest block.
static bool is_small(const hd_target *target, const hd_routine *routine) {
  return routine->threads <= MOST_THREADS && 2 * routine->threads <= target->max_threads &&
         routine->tasks <= (int64_t)SMALL_BLOCKS * target->units &&
         routine->tasks * routine->threads <= (int64_t)SMALL_THREADS * target->units;
}

static bool may_join(hd_context *cx, const hd_target *target, const hd_routine *routine) {
  return is_small(target, routine) &&
         (hd_target_has(target, HD_BRANCH_BARRIERS) || !hd_has_barrier(cx, routine->body));
}

static bool has_room(const group *g, const hd_routine *routine) {
  return g->is_open && g->arguments + routine->arguments.count <= MOST_ARGUMENTS;
}

static uint64_t work_of_a_block(const hd_launch *launch) {
  return launch->operations / (uint64_t)launch->routine.tasks;
}

// Blocks start in order, so the longest come first and the short ones fill the gaps.
static void add_member(hd_context *cx, group *g, hd_launch *launch) {
  HD_PUSH(cx, g->members, launch);
  int at = g->members.count - 1;
  for (; at > 0 && work_of_a_block(g->members.items[at - 1]) < work_of_a_block(launch); at--)
    g->members.items[at] = g->members.items[at - 1];
  g->members.items[at] = launch;
  g->arguments += launch->routine.arguments.count;
}

static int later_of(int a, int b) {
  return a > b ? a : b;
}

static group_list independent_groups(hd_context *cx, const hd_target *target, hd_launches launches) {
  group_list groups = {0};
  hd_map known = {0};
  HD_EACH (each, launches) {
    const hd_routine *routine = &(*each)->routine;
    const bool *reads = hd_arguments_read(cx, routine);
    bool joins = may_join(cx, target, routine);
    int at = joins ? 0 : groups.count;
    for (int i = 0; i < routine->arguments.count; i++) {
      const earliest *may = earliest_for(cx, &known, (*each)->memories.items[i]);
      if (reads[i]) at = later_of(at, may->read);
      if (routine->arguments.items[i]->is_written) at = later_of(at, may->write);
    }
    while (at < groups.count && !has_room(&groups.items[at], routine)) at++;
    if (at == groups.count) HD_PUSH(cx, groups, (group){.is_open = joins});
    add_member(cx, &groups.items[at], *each);
    for (int i = 0; i < routine->arguments.count; i++) {
      earliest *may = earliest_for(cx, &known, (*each)->memories.items[i]);
      if (reads[i]) may->write = later_of(may->write, at + 1);
      if (routine->arguments.items[i]->is_written) may->read = later_of(may->read, at + 1);
    }
  }
  return groups;
}

// ---- Dependent launches ----

static bool is_brief(const hd_target *target, const group *g, uint64_t work) {
  int64_t blocks = 0;
  uint64_t operations = 0, bytes = 0;
  HD_EACH (member, g->members) {
    blocks += (*member)->routine.tasks;
    operations += (*member)->operations;
    bytes += (*member)->bytes;
  }
  uint64_t most = work * (uint64_t)target->units;
  return g->is_open && blocks <= (int64_t)SMALL_BLOCKS * target->units && operations <= most && bytes <= most;
}

static group_list join_brief(hd_context *cx, const hd_target *target, group_list groups, uint64_t work) {
  group_list longer = {0};
  HD_EACH (g, groups) {
    group *last = longer.count ? &longer.items[longer.count - 1] : NULL;
    bool joins = is_brief(target, g, work);
    if (!joins || !last || !last->is_open || last->members.count + g->members.count > MOST_MEMBERS_IN_TURNS ||
        last->arguments + g->arguments > MOST_ARGUMENTS_IN_TURNS) {
      HD_PUSH(cx, longer, (group){.is_open = joins});
      last = &longer.items[longer.count - 1];
    }
    HD_EACH (member, g->members) HD_PUSH(cx, last->members, *member);
    last->arguments += g->arguments;
  }
  return longer;
}

// The host needs about half as long again to queue a brief launch as the device to run it. So with a third of
// them gone it keeps up, and joining longer ones would only slow the device.
static group_list in_turns(hd_context *cx, const hd_target *target, group_list groups) {
  group_list fewer = join_brief(cx, target, groups, BRIEFEST_WORK);
  return 3 * fewer.count <= 2 * groups.count ? fewer : join_brief(cx, target, groups, BRIEF_WORK);
}

hd_launches hd_side_by_side(hd_context *cx, const hd_target *target, hd_launches launches) {
  if (target->api != HD_OPENCL || !target->is_gpu) return launches;
  group_list groups = independent_groups(cx, target, launches);
  if (hd_target_has(target, HD_BLOCK_ORDER)) groups = in_turns(cx, target, groups);
  hd_launches fewer = {0};
  HD_EACH (g, groups)
    HD_PUSH(cx, fewer, g->members.count > 1 ? hd_join_launches(cx, g->members) : g->members.items[0]);
  return fewer;
}
