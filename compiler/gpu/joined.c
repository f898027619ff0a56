#include "compiler/gpu/joined.h"

#include <string.h>

#include "compiler/base/text.h"
#include "compiler/lower/live_loops.h"

// ---- Bodies ----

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
  return hd_let(cx, member->task, hd_sub(cx, all->task, hd_size_expr(cx, first)), body);
}

// ---- The launch ----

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
    all->typical_operations += member->typical_operations;
    all->bytes += member->bytes;
    all->live_operations = hd_size_apply(cx, HD_ADD, all->live_operations, member->live_operations);
    all->live_bytes = hd_size_apply(cx, HD_ADD, all->live_bytes, member->live_bytes);
    all->has_users_rule |= member->has_users_rule;
    hd_text_add(&label, "%s%s", label.length ? " | " : "", member->label);
  }
  add_new_lines(&rules, busiest->rules);
  HD_EACH (member, members) add_new_lines(&rules, (*member)->rules);
  all->layer = busiest->layer;
  all->block = busiest->block;
  all->loops = busiest->loops;
  all->label = hd_text_string(&label);
  all->rules = hd_text_string(&rules);
}

int64_t hd_launched_tasks(hd_context *cx, const hd_routine *routine) {
  hd_expr live = routine->live_tasks;
  return live && live->lo >= 0 && !hd_counts_in(cx, live).count ? hd_size_from(cx, live) : routine->tasks;
}

hd_launch *hd_join_launches(hd_context *cx, hd_launches members) {
  int64_t end = 0;
  hd_launch *all = HD_NEW(cx, hd_launch);
  hd_routine *routine = &all->routine;
  HD_EACH (member, members) {
    const hd_routine *own = &(*member)->routine;
    hd_forget_known_sizes(cx, *member);
    end = hd_size_apply(cx, HD_ADD, end, hd_launched_tasks(cx, own));
    if (own->threads > routine->threads) routine->threads = own->threads;
    if (own->shared_bytes > routine->shared_bytes) routine->shared_bytes = own->shared_bytes;
    HD_EACH (array, own->arguments) HD_PUSH(cx, routine->arguments, *array);
    HD_EACH (memory, (*member)->memories) HD_PUSH(cx, all->memories, *memory);
  }
  routine->tasks = hd_capacity(cx, end);
  routine->live_tasks = hd_is_live(cx, end) ? hd_size_expr(cx, end) : NULL;
  routine->task = hd_var(cx, "block", routine->tasks);
  routine->thread = hd_var(cx, "thread", routine->threads);
  routine->body = hd_nothing();
  for (int i = members.count; i-- > 0;) {
    const hd_routine *own = &members.items[i]->routine;
    int64_t first = hd_size_apply(cx, HD_SUB, end, hd_launched_tasks(cx, own));
    routine->body =
        hd_if(cx, hd_below(cx, routine->task, end), body_within(cx, routine, own, first), routine->body);
    end = first;
  }
  hd_read_known_sizes(cx, all);
  describe(cx, all, members);
  return all;
}
