#include "compiler/gpu/side_by_side.h"

#include "compiler/gpu/joined.h"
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

hd_launches hd_side_by_side(hd_context *cx, const hd_target *target, hd_launches launches) {
  group_list groups = independent_groups(cx, target, launches);
  hd_launches fewer = {0};
  HD_EACH (g, groups)
    HD_PUSH(cx, fewer, g->members.count > 1 ? hd_join_launches(cx, g->members) : g->members.items[0]);
  return fewer;
}
