#include "compiler/lang/library.h"

#include <string.h>

#include "compiler/base/builtin.h"

struct hd_library {
  hd_map by_name;
  HD_VECTOR(const hd_op *) ops;
  HD_VECTOR(const hd_graph_rewrite *) rewrites;
  const struct hd_library *built_in; // the library before any user's file; NULL if this is that one
  bool has_changed_op;               // a user's op has a built-in one's name and another definition
};

// ---- Ops ----

// Whether the algorithms after this statement are only other ways to the same values.
static bool settles_definition(const hd_statement *statement) {
  return statement->kind == HD_STATEMENT_ALGORITHM && !statement->value;
}

static hd_statements defining_statements(hd_context *cx, const hd_op *op) {
  hd_statements kept = {0};
  bool is_settled = false;
  HD_EACH (statement, op->body) {
    if (!is_settled || (*statement)->kind != HD_STATEMENT_ALGORITHM) HD_PUSH(cx, kept, *statement);
    is_settled |= settles_definition(*statement);
  }
  return kept;
}

static const char *print_definition(hd_context *cx, const hd_op *op) {
  hd_op defined = *op;
  defined.body = defining_statements(cx, op);
  return hd_op_print(cx, &defined);
}

// A later file may replace a definition. Within one file, a name that comes twice is a slip.
static void refuse_repeat(hd_context *cx, const char *name, hd_location where, hd_location earlier) {
  if (where.source == earlier.source && where.line > earlier.line)
    hd_raise_at(cx, where, "'%s' is defined already, on line %d", name, earlier.line);
}

static void add_op(hd_context *cx, hd_library *library, hd_op *op) {
  const hd_op *ours = library->built_in ? hd_library_find(library->built_in, op->name) : NULL;
  op->is_users = library->built_in != NULL;
  op->is_built_in = !op->is_users || (ours && !strcmp(print_definition(cx, op), print_definition(cx, ours)));
  op->role = ours ? ours->role : NULL;
  library->has_changed_op |= ours && !op->is_built_in;
  const hd_op *replaced = hd_library_find(library, op->name);
  if (replaced && op->identities.count) refuse_repeat(cx, op->name, op->where, replaced->where);
  hd_map_put(cx, &library->by_name, op->name, op);
  if (!replaced) {
    HD_PUSH(cx, library->ops, op);
    return;
  }
  HD_EACH (listed, library->ops)
    if (*listed == replaced) *listed = op;
}

// `caller` is the op that the expression is in, or NULL. A formula may call the function of its own name.
static bool calls_keep_meaning(const hd_library *library, const hd_op *caller, const hd_syntax *syntax) {
  if (!syntax) return true;
  if (syntax->kind == HD_SYNTAX_CALL && hd_library_find(library->built_in, syntax->text)) {
    const hd_op *op = hd_library_find(library, syntax->text);
    if (op != caller && !hd_has_built_in_meaning(library, op)) return false;
  }
  if (syntax->kind == HD_SYNTAX_REDUCTION && hd_library_find_reduction(library->built_in, syntax) &&
      !hd_has_built_in_meaning(library, hd_library_find_reduction(library, syntax)))
    return false;
  for (int i = 0; i < syntax->count; i++)
    if (!calls_keep_meaning(library, caller, syntax->items[i])) return false;
  return true;
}

static bool statements_keep_meaning(const hd_library *library, const hd_op *op, hd_statements statements) {
  bool is_settled = false;
  HD_EACH (each, statements) {
    const hd_statement *statement = *each;
    if (is_settled && statement->kind == HD_STATEMENT_ALGORITHM) continue;
    is_settled |= settles_definition(statement);
    HD_EACH (item, statement->items)
      if (!calls_keep_meaning(library, op, *item)) return false;
    if (!calls_keep_meaning(library, op, statement->value) ||
        !statements_keep_meaning(library, op, statement->body))
      return false;
  }
  return true;
}

bool hd_has_built_in_meaning(const hd_library *library, const hd_op *op) {
  if (!op->is_built_in || !library->has_changed_op) return op->is_built_in;
  return calls_keep_meaning(library, op, op->formula) && statements_keep_meaning(library, op, op->body);
}

bool hd_calls_keep_meaning(const hd_library *library, const hd_syntax *syntax) {
  return !library->has_changed_op || calls_keep_meaning(library, NULL, syntax);
}

// ---- Rewrites and roles ----

// NULL when absent.
static const hd_graph_rewrite **find_rewrite(const hd_library *library, const char *name) {
  HD_EACH (rewrite, library->rewrites)
    if (strcmp((*rewrite)->name, name) == 0) return rewrite;
  return NULL;
}

static void add_rewrite(hd_context *cx, hd_library *library, hd_graph_rewrite *rewrite) {
  const hd_graph_rewrite **ours = library->built_in ? find_rewrite(library->built_in, rewrite->name) : NULL;
  rewrite->is_built_in =
      !library->built_in || (ours && !strcmp(hd_rewrite_print(cx, rewrite), hd_rewrite_print(cx, *ours)));
  const hd_graph_rewrite **replaced = find_rewrite(library, rewrite->name);
  if (replaced) refuse_repeat(cx, rewrite->name, rewrite->where, (*replaced)->where);
  if (replaced)
    *replaced = rewrite;
  else
    HD_PUSH(cx, library->rewrites, rewrite);
}

typedef struct {
  const hd_syntax *role, *op;
} role_line;

typedef HD_VECTOR(role_line) role_lines;

// role NAME = OP
static role_line parse_role(hd_parser *p) {
  const hd_syntax *role = hd_parse_name(p, "a role");
  hd_parser_expect(p, "=");
  return (role_line){role, hd_parse_name(p, "the name of an op")};
}

// C code relies on what such an op computes, so a user's file may repeat a role and cannot give one.
static void give_role(hd_context *cx, hd_library *library, role_line line) {
  hd_op *op = hd_map_get(&library->by_name, line.op->text);
  if (op && !library->built_in) op->role = line.role->text;
  if (!op || !op->role || strcmp(op->role, line.role->text) != 0)
    hd_raise_at(cx, line.role->where, "no built-in op file gives %s the role '%s', and no other file can",
                line.op->text, line.role->text);
}

const hd_op *hd_op_for_role(const hd_library *library, const char *role) {
  HD_EACH (op, (library->built_in ? library->built_in : library)->ops)
    if ((*op)->role && strcmp((*op)->role, role) == 0) return *op;
  return NULL;
}

// ---- Libraries ----

static void add_file(hd_context *cx, hd_library *library, const hd_source *source, role_lines *roles) {
  for (hd_parser p = hd_parser_open(cx, source); p.next->kind != HD_TOKEN_END; hd_parser_end_statement(&p)) {
    if (hd_parser_accept(&p, "op"))
      add_op(cx, library, hd_parse_op(&p));
    else if (hd_parser_accept(&p, "reduction"))
      add_op(cx, library, hd_parse_reduction(&p));
    else if (hd_parser_accept(&p, "rewrite"))
      add_rewrite(cx, library, hd_parse_rewrite(&p));
    else if (hd_parser_accept(&p, "role"))
      HD_PUSH(cx, *roles, parse_role(&p));
    else
      hd_parser_fail(&p, "'op', 'reduction' or 'rewrite'");
  }
}

// Rewrites and roles may name the ops of later files.
static void add_files(hd_context *cx, hd_library *library, const hd_source *files, int count) {
  role_lines roles = {0};
  for (int i = 0; i < count; i++) add_file(cx, library, &files[i], &roles);
  HD_EACH (line, roles) give_role(cx, library, *line);
  HD_EACH (rewrite, library->rewrites)
    if (!(*rewrite)->is_built_in) hd_check_rewrite(cx, library, *rewrite);
}

static hd_library *extended(hd_context *cx, const hd_library *base, const hd_source *files, int count) {
  hd_library *library = HD_NEW(cx, hd_library);
  *library = (hd_library){.by_name = {.by_text = true},
                          .built_in = base->built_in ? base->built_in : base,
                          .has_changed_op = base->has_changed_op};
  HD_EACH (op, base->ops) {
    hd_map_put(cx, &library->by_name, (*op)->name, *op);
    HD_PUSH(cx, library->ops, *op);
  }
  HD_EACH (rewrite, base->rewrites) HD_PUSH(cx, library->rewrites, *rewrite);
  add_files(cx, library, files, count);
  return library;
}

hd_library *hd_library_create(hd_context *cx, const hd_source *user_files, int count) {
  hd_library *library = HD_NEW(cx, hd_library);
  library->by_name.by_text = true;
  int file_count = 0;
  while (hd_builtin_ops[file_count].path) file_count++;
  add_files(cx, library, hd_builtin_ops, file_count);
  return count ? extended(cx, library, user_files, count) : library;
}

hd_library *hd_library_extend(hd_context *cx, const hd_library *base, const hd_source *file) {
  return extended(cx, base, file, 1);
}

const hd_op *hd_library_find(const hd_library *library, const char *name) {
  return hd_map_get(&library->by_name, name);
}

const hd_op *hd_library_find_reduction(const hd_library *library, const hd_syntax *use) {
  const hd_op *ours = library->built_in ? hd_library_find_reduction(library->built_in, use) : NULL;
  if (ours && ours->where.source == use->where.source) return ours;
  HD_EACH (op, library->ops)
    if ((*op)->identities.count && strcmp((*op)->name + strlen(HD_REDUCTION_PREFIX), use->text) == 0)
      return *op;
  return NULL;
}

const hd_op *const *hd_library_ops(const hd_library *library, int *out_count) {
  *out_count = library->ops.count;
  return library->ops.items;
}

const hd_graph_rewrite *const *hd_library_rewrites(const hd_library *library, int *out_count) {
  *out_count = library->rewrites.count;
  return library->rewrites.items;
}
