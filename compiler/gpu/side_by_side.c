#include "compiler/gpu/side_by_side.h"

#include "compiler/gpu/joined.h"
#include "compiler/ir/sizes.h"
#include "compiler/lower/hazards.h"
#include "runtime/host.h"

enum {
  MOST_ARGUMENTS = 16, // the 256 bytes that every device takes
  MOST_THREADS = 256,
  // For each compute unit. A joined launch has the registers and shared memory of its greediest member, which
  // would slow a larger one.
  SMALL_BLOCKS = 8,
  SMALL_THREADS = 1024,
};

typedef struct {
  hd_launches members;
  int arguments;
  hd_map sizes; // that the host knows, for each of which its members share one argument
  bool is_open; // to more members
} group;

typedef HD_VECTOR(group) group_list;

// Some devices allow a kernel with many registers only half of their largest block.
static bool is_small(hd_context *cx, const hd_target *target, const hd_routine *routine) {
  int64_t tasks = hd_typical_size(cx, hd_launched_tasks(cx, routine));
  return routine->threads <= MOST_THREADS && 2 * routine->threads <= target->max_threads &&
         tasks <= (int64_t)SMALL_BLOCKS * target->units &&
         tasks * routine->threads <= (int64_t)SMALL_THREADS * target->units;
}

static bool may_join(hd_context *cx, const hd_target *target, const hd_routine *routine) {
  return is_small(cx, target, routine) &&
         (hd_target_has(target, HD_BRANCH_BARRIERS) || !hd_has_barrier(cx, routine->body));
}

static int new_arguments(hd_context *cx, const group *g, const hd_routine *routine) {
  int count = routine->arguments.count;
  for (hd_stmt s = routine->body; hd_reads_known_size(cx, s); s = s->let.body)
    count -= hd_map_get(&g->sizes, s->let.var) != NULL;
  return count;
}

static bool has_room(hd_context *cx, const group *g, const hd_routine *routine) {
  return g->is_open && g->arguments + new_arguments(cx, g, routine) <= MOST_ARGUMENTS;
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
  g->arguments += new_arguments(cx, g, &launch->routine);
  for (hd_stmt s = launch->routine.body; hd_reads_known_size(cx, s); s = s->let.body)
    hd_map_put(cx, &g->sizes, s->let.var, launch);
}

// Each launch goes to the first group of its block with room that follows all of those that it waits for.
static group_list independent_groups(hd_context *cx, const hd_target *target, hd_launches launches) {
  group_list groups = {0};
  hd_order order = hd_find_hazards(cx, launches, false);
  const hd_launch_numbers *waits_for = hd_close_order(cx, &order);
  int *group_of = HD_ARRAY(cx, int, launches.count);
  for (int i = 0, first_group = 0; i < launches.count; i++) {
    if (i && launches.items[i]->block != launches.items[i - 1]->block) first_group = groups.count;
    const hd_routine *routine = &launches.items[i]->routine;
    bool joins = may_join(cx, target, routine);
    int at = joins ? first_group : groups.count;
    HD_EACH (earlier, waits_for[i])
      if (at <= group_of[*earlier]) at = group_of[*earlier] + 1;
    while (at < groups.count && !has_room(cx, &groups.items[at], routine)) at++;
    if (at == groups.count) HD_PUSH(cx, groups, (group){.is_open = joins});
    add_member(cx, &groups.items[group_of[i] = at], launches.items[i]);
  }
  return groups;
}

hd_launches hd_side_by_side(hd_context *cx, const hd_target *target, hd_launches launches) {
  group_list groups = independent_groups(cx, target, launches);
  hd_launches fewer = {0};
  HD_EACH (g, groups)
    HD_PUSH(cx, fewer, g->members.count > 1 ? hd_join_launches(cx, g->members) : g->members.items[0]);
  return fewer;
}
