#include "compiler/lower/side_by_side.h"

#include <string.h>

#include "compiler/base/text.h"

enum {
  MOST_ARGUMENTS = 16, // the 256 bytes that every device takes
  MOST_THREADS = 256,
  // For each compute unit. A joined launch has the registers and shared memory of its greediest member, which
  // would slow a larger one.
  SMALL_BLOCKS = 8,
  SMALL_THREADS = 1024,
};

// ---- One routine of several ----

// Only threads for which `is_needed` holds do anything, but all come to each barrier.
static hd_stmt idle_the_rest(hd_context *cx, hd_stmt s, void *is_needed) {
  hd_expr condition = *(hd_expr *)is_needed;
  if (!hd_has_barrier(cx, s)) return hd_if(cx, condition, s, hd_nothing());
  if (s->kind != HD_BLOCK) return hd_map_children(cx, s, idle_the_rest, is_needed);
  hd_stmts done = {0};
  for (int first = 0, end = 0; first < s->block.count; first = ++end) {
    while (end < s->block.count && !hd_has_barrier(cx, s->block.items[end])) end++;
    HD_PUSH(cx, done, hd_if(cx, condition, hd_block(cx, s->block.items + first, end - first), hd_nothing()));
    if (end < s->block.count) HD_PUSH(cx, done, idle_the_rest(cx, s->block.items[end], is_needed));
  }
  return hd_block(cx, done.items, done.count);
}

// The body of `member`, in the blocks of `all` from `first` on.
static hd_stmt body_within(hd_context *cx, const hd_routine *all, const hd_routine *member, int64_t first) {
  hd_expr is_needed = hd_below(cx, all->thread, member->threads);
  hd_stmt body = hd_is_true(is_needed) ? member->body : idle_the_rest(cx, member->body, &is_needed);
  body = hd_let(cx, member->thread, hd_remainder(cx, all->thread, member->threads), body);
  return hd_let(cx, member->task, hd_plus(cx, all->task, -first), body);
}

static void add_new_lines(hd_text *text, const char *lines) {
  for (int length; *lines; lines += length) {
    length = (int)strcspn(lines, "\n") + 1;
    const char *line = hd_format(text->cx, "%.*s", length, lines);
    if (!strstr(hd_text_string(text), line)) hd_text_add(text, "%s", line);
  }
}

// Reports give the time to the layer with the most arithmetic.
static void describe(hd_context *cx, hd_launch *all, hd_launches members) {
  hd_text label = {.cx = cx}, rules = {.cx = cx};
  const hd_launch *busiest = members.items[0];
  HD_EACH (each, members) {
    const hd_launch *member = *each;
    if (member->operations > busiest->operations) busiest = member;
    all->operations += member->operations;
    all->bytes += member->bytes;
    hd_text_add(&label, "%s%s", label.length ? " | " : "", member->label);
  }
  add_new_lines(&rules, busiest->rules);
  HD_EACH (member, members) add_new_lines(&rules, (*member)->rules);
  all->layer = busiest->layer;
  all->label = hd_text_string(&label);
  all->rules = hd_text_string(&rules);
}

static hd_launch *joined(hd_context *cx, hd_launches members) {
  hd_launch *all = HD_NEW(cx, hd_launch);
  hd_routine *routine = &all->routine;
  HD_EACH (member, members) {
    const hd_routine *own = &(*member)->routine;
    routine->tasks += own->tasks;
    if (own->threads > routine->threads) routine->threads = own->threads;
    if (own->shared_bytes > routine->shared_bytes) routine->shared_bytes = own->shared_bytes;
    HD_EACH (array, own->arguments) HD_PUSH(cx, routine->arguments, *array);
    HD_EACH (memory, (*member)->memories) HD_PUSH(cx, all->memories, *memory);
  }
  routine->task = hd_var(cx, "block", routine->tasks);
  routine->thread = hd_var(cx, "thread", routine->threads);
  routine->body = hd_nothing();
  int64_t end = routine->tasks;
  for (int i = members.count; i-- > 0;) {
    const hd_routine *own = &members.items[i]->routine;
    routine->body = hd_if(cx, hd_below(cx, routine->task, end),
                          body_within(cx, routine, own, end - own->tasks), routine->body);
    end -= own->tasks;
  }
  describe(cx, all, members);
  return all;
}

// ---- Which launches ----

typedef struct {
  hd_launches members;
  int arguments;
  bool is_open; // to more members
} group;

// The first groups that may read a memory, and write it. The writers of a concatenation's parts do not wait
// for one another.
typedef struct {
  int read, write;
} earliest;

static earliest *earliest_for(hd_context *cx, hd_map *known, const hd_memory *memory) {
  if (!hd_map_get(known, memory)) hd_map_put(cx, known, memory, HD_NEW(cx, earliest));
  return hd_map_get(known, memory);
}

static bool *find_reads(hd_context *cx, const hd_routine *routine) {
  bool *reads = HD_ARRAY(cx, bool, routine->arguments.count);
  hd_exprs loads = {0};
  hd_collect_in_stmt(cx, routine->body, HD_LOAD, &loads);
  for (int i = 0; i < routine->arguments.count; i++) {
    reads[i] = !routine->arguments.items[i]->is_written;
    HD_EACH (load, loads) reads[i] |= (*load)->buffer == routine->arguments.items[i];
  }
  return reads;
}

// Some devices allow a kernel with many registers only half of their largest block.
static bool is_small(const hd_target *target, const hd_routine *routine) {
  return routine->threads <= MOST_THREADS && 2 * routine->threads <= target->max_threads &&
         routine->tasks <= (int64_t)SMALL_BLOCKS * target->units &&
         routine->tasks * routine->threads <= (int64_t)SMALL_THREADS * target->units;
}

static bool may_join(hd_context *cx, const hd_target *target, const hd_routine *routine) {
  return is_small(target, routine) &&
         (strcmp(target->features, HD_BRANCH_BARRIERS) == 0 || !hd_has_barrier(cx, routine->body));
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

hd_launches hd_side_by_side(hd_context *cx, const hd_target *target, hd_launches launches) {
  if (target->api != HD_OPENCL || !target->is_gpu) return launches;
  HD_VECTOR(group) groups = {0};
  hd_map known = {0};
  HD_EACH (each, launches) {
    const hd_routine *routine = &(*each)->routine;
    const bool *reads = find_reads(cx, routine);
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
  hd_launches fewer = {0};
  HD_EACH (g, groups) HD_PUSH(cx, fewer, g->members.count > 1 ? joined(cx, g->members) : g->members.items[0]);
  return fewer;
}
