#include "compiler/ir/stmt.h"

#include "compiler/ir/sizes.h"

hd_stmt hd_nothing(void) {
  static const struct hd_stmt_node nothing = {.kind = HD_BLOCK};
  return &nothing;
}

bool hd_is_nothing(hd_stmt s) {
  return s->kind == HD_BLOCK && s->block.count == 0;
}

hd_stmt hd_stmt_create(hd_context *cx, struct hd_stmt_node node) {
  return HD_COPY(cx, struct hd_stmt_node, &node, 1);
}

hd_stmt hd_block(hd_context *cx, const hd_stmt *items, int count) {
  hd_stmts flat = {0};
  for (int i = 0; i < count; i++) {
    if (items[i]->kind != HD_BLOCK)
      HD_PUSH(cx, flat, items[i]);
    else
      for (int j = 0; j < items[i]->block.count; j++) HD_PUSH(cx, flat, items[i]->block.items[j]);
  }
  if (flat.count < 2) return flat.count ? flat.items[0] : hd_nothing();
  return hd_stmt_create(cx, (struct hd_stmt_node){.kind = HD_BLOCK, .block = {flat.count, flat.items}});
}

hd_stmt hd_then(hd_context *cx, hd_stmt first, hd_stmt second) {
  return hd_block(cx, (hd_stmt[]){first, second}, 2);
}

hd_stmt hd_for(hd_context *cx, hd_expr var, hd_loop_kind kind, hd_stmt body) {
  // A variable with one value appears in no expression.
  if (hd_is_nothing(body) || (var->lo == var->hi && kind <= HD_VECTORIZED)) return body;
  return hd_stmt_create(
      cx, (struct hd_stmt_node){.kind = HD_FOR, .loop = {.var = var, .kind = kind, .body = body}});
}

hd_stmt hd_let(hd_context *cx, hd_expr var, hd_expr value, hd_stmt body) {
  if (hd_is_nothing(body) || var->lo == var->hi) return body;
  return hd_stmt_create(cx, (struct hd_stmt_node){.kind = HD_LET, .let = {var, value, body}});
}

hd_stmt hd_if(hd_context *cx, hd_expr condition, hd_stmt then, hd_stmt otherwise) {
  if (condition->kind == HD_CONST || (hd_is_nothing(then) && hd_is_nothing(otherwise)))
    return hd_is_true(condition) ? then : otherwise;
  return hd_stmt_create(cx, (struct hd_stmt_node){.kind = HD_IF, .branch = {condition, then, otherwise}});
}

hd_stmt hd_allocate(hd_context *cx, hd_array *buffer, hd_stmt body) {
  if (hd_is_nothing(body)) return body;
  return hd_stmt_create(cx, (struct hd_stmt_node){.kind = HD_ALLOCATE, .allocate = {buffer, body}});
}

hd_stmt hd_store_stmt(hd_context *cx, hd_store store) {
  HD_ASSERT(cx, store.value->type == store.buffer->type && store.predicate->type == HD_BOOL);
  if (hd_is_false(store.predicate)) return hd_nothing();
  if (store.index->lo == store.index->hi) store.index = hd_index(cx, store.index->lo);
  return hd_stmt_create(cx, (struct hd_stmt_node){.kind = HD_STORE, .store = store});
}

hd_stmt hd_assign(hd_context *cx, hd_expr to, hd_expr value) {
  if (to->kind != HD_LOAD) return hd_nothing();
  return hd_store_stmt(cx, (hd_store){to->buffer, to->args[0], value, .predicate = to->args[1]});
}

hd_stmt hd_instruction_stmt(hd_context *cx, hd_instruction instruction) {
  return hd_stmt_create(cx, (struct hd_stmt_node){.kind = HD_INSTRUCTION, .instruction = instruction});
}

hd_stmt hd_instruction_of(hd_context *cx, hd_opcode opcode, int number,
                          const hd_instruction_operand *operands, int count) {
  hd_instruction made = {.opcode = opcode, .number = number};
  for (int i = 0; i < count; i++) HD_PUSH(cx, made.operands, operands[i]);
  return hd_instruction_stmt(cx, made);
}

bool hd_is_instruction(hd_stmt s, hd_opcode opcode) {
  return s->kind == HD_INSTRUCTION && s->instruction.opcode == opcode;
}

hd_stmt hd_map_children(hd_context *cx, hd_stmt s, hd_stmt (*map)(hd_context *, hd_stmt, void *),
                        void *state) {
  switch (s->kind) {
  case HD_BLOCK: {
    hd_stmt *items = HD_ARRAY(cx, hd_stmt, s->block.count);
    bool changed = false;
    for (int i = 0; i < s->block.count; i++) {
      items[i] = map(cx, s->block.items[i], state);
      changed |= items[i] != s->block.items[i];
    }
    return changed ? hd_block(cx, items, s->block.count) : s;
  }
  case HD_FOR: {
    struct hd_stmt_node node = *s;
    node.loop.body = map(cx, s->loop.body, state);
    if (hd_is_nothing(node.loop.body)) return node.loop.body;
    return node.loop.body == s->loop.body ? s : hd_stmt_create(cx, node);
  }
  case HD_LET: {
    hd_stmt body = map(cx, s->let.body, state);
    return body == s->let.body ? s : hd_let(cx, s->let.var, s->let.value, body);
  }
  case HD_IF: {
    hd_stmt then = map(cx, s->branch.then, state), otherwise = map(cx, s->branch.otherwise, state);
    if (then == s->branch.then && otherwise == s->branch.otherwise) return s;
    return hd_if(cx, s->branch.condition, then, otherwise);
  }
  case HD_ALLOCATE: {
    hd_stmt body = map(cx, s->allocate.body, state);
    return body == s->allocate.body ? s : hd_allocate(cx, s->allocate.buffer, body);
  }
  case HD_STORE:
  case HD_PREFETCH:
  case HD_BARRIER:
  case HD_COMMIT:
  case HD_WAIT:
  case HD_INSTRUCTION: break;
  }
  return s;
}

void hd_visit_stmts(hd_context *cx, hd_stmt s, void (*visit)(hd_context *, hd_stmt, void *), void *state) {
  visit(cx, s, state);
  switch (s->kind) {
  case HD_BLOCK:
    for (int i = 0; i < s->block.count; i++) hd_visit_stmts(cx, s->block.items[i], visit, state);
    break;
  case HD_FOR: hd_visit_stmts(cx, s->loop.body, visit, state); break;
  case HD_LET: hd_visit_stmts(cx, s->let.body, visit, state); break;
  case HD_IF:
    hd_visit_stmts(cx, s->branch.then, visit, state);
    hd_visit_stmts(cx, s->branch.otherwise, visit, state);
    break;
  case HD_ALLOCATE: hd_visit_stmts(cx, s->allocate.body, visit, state); break;
  case HD_STORE:
  case HD_PREFETCH:
  case HD_BARRIER:
  case HD_COMMIT:
  case HD_WAIT:
  case HD_INSTRUCTION: break;
  }
}

static hd_stmt rewrite_stmt(hd_context *cx, hd_stmt s, void *rewriter) {
  struct hd_stmt_node node = *hd_map_children(cx, s, rewrite_stmt, rewriter);
  if (node.kind != s->kind || s->kind == HD_BLOCK) return hd_stmt_create(cx, node);
  if (s->kind == HD_INSTRUCTION) {
    node.instruction.operands.items =
        HD_COPY(cx, hd_instruction_operand, s->instruction.operands.items, s->instruction.operands.count);
    HD_EACH (operand, node.instruction.operands)
      operand->element = hd_rewrite(cx, rewriter, operand->element);
  }
  if (s->kind == HD_FOR && s->loop.condition)
    node.loop.condition = hd_rewrite(cx, rewriter, s->loop.condition);
  if (s->kind == HD_LET) node.let.value = hd_rewrite(cx, rewriter, node.let.value);
  if (s->kind == HD_IF)
    return hd_if(cx, hd_rewrite(cx, rewriter, node.branch.condition), node.branch.then,
                 node.branch.otherwise);
  if (s->kind == HD_STORE || s->kind == HD_PREFETCH)
    node.store.index = hd_rewrite(cx, rewriter, s->store.index);
  if (s->kind != HD_STORE) return hd_stmt_create(cx, node);
  node.store.predicate = hd_rewrite(cx, rewriter, s->store.predicate);
  if (hd_is_false(node.store.predicate)) return hd_nothing();
  node.store.value = hd_rewrite(cx, rewriter, s->store.value);
  return hd_store_stmt(cx, node.store);
}

hd_stmt hd_rewrite_stmt(hd_context *cx, hd_rewriter *rewriter, hd_stmt s) {
  return rewrite_stmt(cx, s, rewriter);
}

hd_stmt hd_substitute_stmt(hd_context *cx, hd_stmt s, hd_expr var, hd_expr value) {
  hd_rewriter rewriter = hd_substitution(cx, &var, &value, 1);
  rewriter.done.is_temporary = true;
  s = hd_rewrite_stmt(cx, &rewriter, s);
  hd_map_release(cx, &rewriter.done);
  return s;
}

static void find_barrier(hd_context *cx, hd_stmt s, void *found) {
  (void)cx;
  if (s->kind == HD_BARRIER) *(bool *)found = true;
}

bool hd_reads_known_size(hd_context *cx, hd_stmt s) {
  const hd_size_variable *size = s->kind == HD_LET ? hd_size_variable_of(cx, s->let.var) : NULL;
  return size && !size->counted_by;
}

bool hd_has_barrier(hd_context *cx, hd_stmt s) {
  bool found = false;
  hd_visit_stmts(cx, s, find_barrier, &found);
  return found;
}

typedef struct {
  hd_expr_kind kind;
  hd_exprs *list;
  hd_map seen;
} collector;

static void collect_expr(hd_context *cx, hd_expr e, collector *found) {
  if (hd_map_get(&found->seen, e)) return;
  hd_map_put(cx, &found->seen, e, e);
  for (int i = 0; i < e->count; i++) collect_expr(cx, e->args[i], found);
  if (e->kind == found->kind) HD_PUSH(cx, *found->list, e);
}

static void collect_stmt(hd_context *cx, hd_stmt s, void *found) {
  if (s->kind == HD_INSTRUCTION)
    HD_EACH (operand, s->instruction.operands) collect_expr(cx, operand->element, found);
  if (s->kind == HD_FOR && s->loop.condition) collect_expr(cx, s->loop.condition, found);
  if (s->kind == HD_LET) collect_expr(cx, s->let.value, found);
  if (s->kind == HD_IF) collect_expr(cx, s->branch.condition, found);
  if (s->kind == HD_STORE || s->kind == HD_PREFETCH) collect_expr(cx, s->store.index, found);
  if (s->kind != HD_STORE) return;
  collect_expr(cx, s->store.predicate, found);
  collect_expr(cx, s->store.value, found);
}

void hd_collect_in_stmt(hd_context *cx, hd_stmt s, hd_expr_kind kind, hd_exprs *list) {
  collector found = {.kind = kind, .list = list, .seen.is_temporary = true};
  HD_EACH (known, *list) hd_map_put(cx, &found.seen, *known, *known);
  hd_visit_stmts(cx, s, collect_stmt, &found);
  hd_map_release(cx, &found.seen);
}

bool *hd_arguments_read(hd_context *cx, const hd_routine *routine) {
  bool *reads = HD_ARRAY(cx, bool, routine->arguments.count);
  hd_exprs loads = {0};
  hd_collect_in_stmt(cx, routine->body, HD_LOAD, &loads);
  for (int i = 0; i < routine->arguments.count; i++) {
    reads[i] = !routine->arguments.items[i]->is_written;
    HD_EACH (load, loads) reads[i] |= (*load)->buffer == routine->arguments.items[i];
  }
  return reads;
}

bool hd_is_aligned_run(hd_context *cx, const hd_array *buffer, hd_expr index, hd_expr predicate, hd_expr lane,
                       hd_expr *out_first) {
  *out_first = index;
  if (!lane) return true;
  int64_t lanes = lane->hi + 1, stride;
  return hd_split_stride(cx, index, lane, &stride, out_first) && stride == 1 &&
         hd_is_multiple(*out_first, lanes) &&
         buffer->alignment % (lanes * (int64_t)hd_dtype_size(buffer->type)) == 0 &&
         !hd_depends(cx, predicate, lane);
}

bool hd_store_can_be_async(hd_context *cx, const hd_store *store) {
  hd_expr load = store->value, first;
  int64_t bytes = (store->lane ? store->lane->hi + 1 : 1) * (int64_t)hd_dtype_size(store->buffer->type);
  return store->buffer->space == HD_SHARED && load->kind == HD_LOAD && load->buffer->space == HD_GLOBAL &&
         (bytes == 4 || bytes == 8 || bytes == 16) &&
         hd_is_aligned_run(cx, store->buffer, store->index, store->predicate, store->lane, &first) &&
         hd_is_aligned_run(cx, load->buffer, load->args[0], load->args[1], store->lane, &first);
}

bool hd_streams_weights_alone(const hd_routine *routine) {
  HD_EACH (map, routine->maps)
    if (!routine->arguments.items[map->argument]->is_constant) return false;
  return routine->maps.count;
}
