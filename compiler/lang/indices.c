// From indices as they are written to domains of variables.
#include "compiler/base/ascii.h"
#include "compiler/base/text.h"
#include "compiler/ir/sizes.h"
#include "compiler/lang/expansion.h"

#include <string.h>

enum { MAX_AXES = 64 };
#define MAX_POINTS (INT64_C(1) << 56)

static void *concatenate(hd_context *cx, const void *first, int first_count, const void *second,
                         int second_count, size_t size) {
  char *both = hd_alloc(cx, (size_t)first_count + (size_t)second_count, size);
  if (first_count) memcpy(both, first, (size_t)first_count * size);
  if (second_count) memcpy(both + (size_t)first_count * size, second, (size_t)second_count * size);
  return both;
}

hd_domain hd_domain_join(hd_context *cx, const hd_domain *a, const hd_domain *b) {
  return (hd_domain){
      .count = a->count + b->count,
      .vars = concatenate(cx, a->vars, a->count, b->vars, b->count, sizeof(hd_expr)),
      .extents = concatenate(cx, a->extents, a->count, b->extents, b->count, sizeof(int64_t)),
      .group_count = a->group_count + b->group_count,
      .groups = concatenate(cx, a->groups, a->group_count, b->groups, b->group_count, sizeof(hd_group)),
  };
}

void hd_domain_add_group(hd_context *cx, hd_domain *domain, const char *name, const int64_t *extents,
                         int count, bool is_list) {
  hd_domain added = {count, HD_ARRAY(cx, hd_expr, count), HD_ARRAY(cx, int64_t, count), 1,
                     &(hd_group){name, count}};
  for (int i = 0; i < count; i++) {
    added.vars[i] = hd_var(cx, is_list ? hd_format(cx, "%s%d", name, i) : name, extents[i]);
    added.extents[i] = hd_capacity(cx, extents[i]);
  }
  *domain = hd_domain_join(cx, domain, &added);
}

static void check_extents(const hd_expansion *expansion, hd_location where, const int64_t *extents,
                          int count) {
  hd_context *cx = expansion->scope.cx;
  if (count > MAX_AXES)
    hd_refuse_layer(expansion, where, hd_format(cx, "%d axes are more than a stage's %d", count, MAX_AXES));
  int64_t points = 1;
  for (int axis = 0; axis < count; axis++) {
    int64_t extent = hd_capacity(cx, extents[axis]);
    const char *fault = extent < 0 ? "are negative" : NULL;
    // An empty axis must not hide the others, whose strides are still computed.
    if (extent > 0 && (__builtin_mul_overflow(points, extent, &points) || points > MAX_POINTS))
      fault = "are too large";
    if (fault)
      hd_refuse_layer(expansion, where,
                      hd_format(cx, "the sizes %s %s", hd_sizes_text(cx, extents, count), fault));
  }
}

void hd_domain_check(const hd_expansion *expansion, hd_location where, const hd_domain *domain) {
  check_extents(expansion, where, domain->extents, domain->count);
}

// The size that has the index's name in upper case.
static hd_constant own_size(const hd_site *site, const hd_syntax *index) {
  hd_context *cx = site->scope.cx;
  const char *name = hd_in_capitals(cx, index->text);
  if (!hd_bindings_find(site->scope.bindings, name))
    hd_raise_at(cx, index->where, "the index '%s' has no extent; define %s, or write '%s < EXTENT'",
                index->text, name, index->text);
  return hd_evaluate_integers(&site->scope, &(hd_syntax){HD_SYNTAX_NAME, index->where, .text = name});
}

// NAME | NAME < expression
static void declare_index(const hd_site *site, const hd_syntax *syntax, bool is_step, hd_indices *indices) {
  hd_context *cx = site->scope.cx;
  bool has_limit = syntax->kind == HD_SYNTAX_BINARY && strcmp(syntax->text, "<") == 0;
  const hd_syntax *index = has_limit ? syntax->items[0] : syntax;
  if (index->kind != HD_SYNTAX_NAME)
    hd_raise_at(cx, syntax->where, "expected an index such as 'i' or 'i < 4', found '%s'",
                hd_syntax_print(cx, syntax));
  bool is_taken = hd_locals_find(site->scope.locals, index->text) != NULL;
  HD_EACH (other, indices->names) is_taken |= strcmp(other->name, index->text) == 0;
  if (is_taken) hd_raise_at(cx, index->where, "the index '%s' is in use already", index->text);

  hd_constant size = has_limit ? hd_evaluate_integers(&site->scope, syntax->items[1]) : own_size(site, index);
  int64_t *extents = HD_COPY(cx, int64_t, size.integers, size.count);
  for (int i = 0; i < size.count; i++) {
    if (is_step) extents[i] = hd_size_apply(cx, HD_MAX, extents[i], 0);
    if (hd_is_live(cx, extents[i]) && hd_least_size(cx, extents[i]) < 0)
      hd_require_of_sizes(cx, hd_size_compare(cx, HD_LE, 0, extents[i]),
                          hd_format(cx, "the size %s must not be negative", hd_size_text(cx, extents[i])));
  }
  check_extents(site->expansion, index->where, extents, size.count);
  HD_PUSH(cx, indices->names, (hd_index_name){index->text, indices->domain.count, size.count, size.is_list});
  hd_domain_add_group(cx, &indices->domain, index->text, extents, size.count, size.is_list);
  if (indices->names.count > MAX_AXES) hd_raise_at(cx, index->where, "there are too many indices");
  hd_domain_check(site->expansion, index->where, &indices->domain);
}

// Replaces the groups from `first` on by one, named for them all.
static void merge_groups(hd_context *cx, hd_domain *domain, int first) {
  hd_text name = {.cx = cx};
  int count = 0;
  for (int i = first; i < domain->group_count; i++) {
    hd_text_add(&name, "%s%s", i > first ? "_" : "", domain->groups[i].name);
    count += domain->groups[i].count;
  }
  domain->group_count = first;
  *domain = hd_domain_join(
      cx, domain, &(hd_domain){.group_count = 1, .groups = &(hd_group){hd_text_string(&name), count}});
}

hd_indices hd_indices_declare(const hd_site *site, const hd_syntax *const *entries, int count,
                              bool are_steps) {
  hd_indices indices = {0};
  if (count > MAX_AXES) hd_raise_at(site->scope.cx, entries[MAX_AXES]->where, "there are too many indices");
  for (int i = 0; i < count; i++) {
    if (entries[i]->kind != HD_SYNTAX_TUPLE) {
      declare_index(site, entries[i], are_steps, &indices);
      continue;
    }
    for (int member = 0; member < entries[i]->count; member++)
      declare_index(site, entries[i]->items[member], are_steps, &indices);
    merge_groups(site->scope.cx, &indices.domain, i);
  }
  return indices;
}

void hd_site_name(hd_site *site, const hd_indices *indices, const hd_index_name *name) {
  hd_context *cx = site->scope.cx;
  hd_term *terms = HD_ARRAY(cx, hd_term, name->count);
  for (int i = 0; i < name->count; i++) terms[i] = hd_term_expr(indices->domain.vars[name->first + i], false);
  hd_operand value = {.is_list = name->is_list, .count = name->count, .terms = terms};
  site->scope.locals = hd_locals_add(cx, site->scope.locals, name->name, value);
}

hd_site hd_site_enter(const hd_site *outer, const hd_indices *indices) {
  hd_site site = *outer;
  HD_EACH (name, indices->names) hd_site_name(&site, indices, name);
  site.around = hd_domain_join(site.scope.cx, &outer->around, &indices->domain);
  site.scope.is_empty |= hd_domain_points(&indices->domain) == 0;
  return site;
}
