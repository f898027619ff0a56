#include "compiler/lower/invariants.h"

#include "compiler/ir/print.h"

#define REQUIRE(c, condition, ...) ((condition) ? (void)0 : hd_raise((c)->cx, HD_INTERNAL, __VA_ARGS__))

// Where a variable is bound, or an array is allocated.
typedef struct scope {
  struct scope *outer;
  const hd_array *array; // or NULL
  bool is_open;
} scope;

// What is known of a variable, an array or an expression.
typedef struct {
  const scope *scope; // it may be used while this is open
  bool varies;        // from one of a block's threads to another
} fact;

typedef struct {
  hd_context *cx;
  const hd_routine *routine;
  unsigned ensured;
  scope *scope;
  hd_map facts;
  hd_expr divergence; // the condition of a branch around this place, if threads may disagree on one
} checker;

static const fact *known(const checker *c, const void *thing) {
  const fact *found = hd_map_get(&c->facts, thing);
  return found && found->scope->is_open ? found : NULL;
}

static void learn(checker *c, const void *thing, bool varies) {
  hd_map_put(c->cx, &c->facts, thing, hd_copy(c->cx, &(fact){c->scope, varies}, 1, sizeof(fact)));
}

static void open_scope(checker *c, const hd_array *array) {
  c->scope = hd_copy(c->cx, &(scope){c->scope, array, true}, 1, sizeof(scope));
}

static void close_scope(checker *c) {
  c->scope->is_open = false;
  c->scope = c->scope->outer;
}

// A variable with one value is replaced by that value, so it needs no binding.
static void bind(checker *c, hd_expr var, bool varies) {
  if (!var || var->lo == var->hi) return;
  REQUIRE(c, var->kind == HD_VAR, "%s is bound, and is no variable", hd_print_expr(c->cx, var));
  REQUIRE(c, !known(c, var), "the variable %s is bound inside its own scope", var->name);
  learn(c, var, varies);
}

// ---- Expressions ----

static bool check_expr(checker *c, hd_expr e);

static bool check_access(checker *c, const hd_array *array, hd_expr index, hd_expr predicate) {
  REQUIRE(c, known(c, array), "the array %s is neither allocated nor an argument", array->name);
  REQUIRE(c, index->type == HD_INDEX && predicate->type == HD_BOOL,
          "an index or a predicate of %s has the wrong type", array->name);
  bool index_varies = check_expr(c, index), predicate_varies = check_expr(c, predicate);
  return index_varies || predicate_varies || array->space == HD_PRIVATE;
}

// Returns whether threads may find different values for it.
static bool check_expr(checker *c, hd_expr e) {
  const fact *found = known(c, e);
  if (found) return found->varies;
  REQUIRE(c, e->kind != HD_VAR || e->lo == e->hi || e->has_sizes, "the variable %s is not bound", e->name);
  REQUIRE(c, e->kind != HD_CALL, "the call %s has not become a load", hd_print_expr(c->cx, e));
  bool varies = false;
  if (e->kind == HD_LOAD) {
    REQUIRE(c, e->type == e->buffer->type, "a load from %s has the wrong type", e->buffer->name);
    varies = check_access(c, e->buffer, e->args[0], e->args[1]);
  }
  for (int i = 0; i < e->count; i++) varies |= check_expr(c, e->args[i]);
  learn(c, e, varies);
  return varies;
}

// ---- Statements ----

static void check_store(checker *c, const hd_store *store) {
  const hd_array *array = store->buffer;
  open_scope(c, NULL);
  bind(c, store->lane, false);
  check_access(c, array, store->index, store->predicate);
  check_expr(c, store->value);
  close_scope(c);
  REQUIRE(c, store->value->type == array->type, "a value of type %s is stored in %s, which holds %s",
          hd_type_name(store->value->type), array->name, hd_type_name(array->type));
  REQUIRE(c, array->space != HD_GLOBAL || (array->is_written && !array->is_constant),
          "the argument %s is stored to, but is marked as only read", array->name);
}

static int64_t end_of(const hd_array *array) {
  return array->offset + array->elements * (int64_t)hd_dtype_size(array->type);
}

static void check_allocation(checker *c, const hd_array *array) {
  const hd_routine *routine = c->routine;
  REQUIRE(c, array->space == HD_PRIVATE || array->space == (routine->thread ? HD_SHARED : HD_SCRATCH),
          "the array %s is allocated in a space that the device lacks", array->name);
  REQUIRE(c, !known(c, array), "the array %s is allocated inside its own scope", array->name);
  if (array->space == HD_PRIVATE || !(c->ensured & HD_ARRAYS_ARE_PLACED)) return;
  REQUIRE(c,
          array->offset % array->alignment == 0 &&
              end_of(array) <= (routine->thread ? routine->shared_bytes : routine->scratch_bytes),
          "the array %s is misaligned, or lies outside its memory", array->name);
  for (const scope *around = c->scope; around; around = around->outer) {
    const hd_array *other = around->array;
    if (!other || other->space != array->space) continue;
    REQUIRE(c, end_of(other) <= array->offset || end_of(array) <= other->offset,
            "the arrays %s and %s overlap while both are in use", other->name, array->name);
  }
}

static bool may_remain(const checker *c, hd_loop_kind kind) {
  if (kind == HD_VECTORIZED) return !(c->ensured & HD_NO_VECTORIZED_LOOPS);
  if (kind == HD_UNROLLED) return !(c->ensured & HD_NO_UNROLLED_LOOPS);
  return kind == HD_SERIAL || kind == HD_ROLLED;
}

static void check_stmt(checker *c, hd_stmt s);

static void check_bound(checker *c, hd_expr var, bool varies, hd_stmt body) {
  open_scope(c, NULL);
  bind(c, var, varies);
  check_stmt(c, body);
  close_scope(c);
}

static void check_branch(checker *c, hd_stmt s) {
  hd_expr outer = c->divergence;
  REQUIRE(c, s->branch.condition->type == HD_BOOL, "a branch's condition is no bool");
  if (check_expr(c, s->branch.condition)) c->divergence = s->branch.condition;
  check_stmt(c, s->branch.then);
  check_stmt(c, s->branch.otherwise);
  c->divergence = outer;
}

static void check_loop(checker *c, hd_stmt s) {
  hd_expr outer = c->divergence;
  open_scope(c, NULL);
  bind(c, s->loop.var, false);
  if (s->loop.condition && check_expr(c, s->loop.condition)) c->divergence = s->loop.condition;
  check_stmt(c, s->loop.body);
  close_scope(c);
  c->divergence = outer;
}

static void check_operands(checker *c, hd_stmt s) {
  hd_exprs used = {0};
  hd_collect_in_stmt(c->cx, s, HD_VAR, &used);
  hd_collect_in_stmt(c->cx, s, HD_LOAD, &used);
  open_scope(c, NULL);
  if (s->kind == HD_INSTRUCTION) bind(c, s->instruction.lane, false);
  HD_EACH (e, used) check_expr(c, *e);
  close_scope(c);
}

static void check_stmt(checker *c, hd_stmt s) {
  switch (s->kind) {
  case HD_BLOCK:
    for (int i = 0; i < s->block.count; i++) check_stmt(c, s->block.items[i]);
    break;
  case HD_FOR:
    REQUIRE(c, may_remain(c, s->loop.kind), "the loop over %s is of a kind that should be gone by now",
            s->loop.var->name);
    check_loop(c, s);
    break;
  case HD_LET:
    REQUIRE(c, s->let.value->type == HD_INDEX, "the value of %s is no index", s->let.var->name);
    check_bound(c, s->let.var, check_expr(c, s->let.value), s->let.body);
    break;
  case HD_IF: check_branch(c, s); break;
  case HD_ALLOCATE:
    check_allocation(c, s->allocate.buffer);
    open_scope(c, s->allocate.buffer);
    learn(c, s->allocate.buffer, false);
    check_stmt(c, s->allocate.body);
    close_scope(c);
    break;
  case HD_STORE: check_store(c, &s->store); break;
  case HD_PREFETCH: check_access(c, s->store.buffer, s->store.index, hd_bool(c->cx, true)); break;
  case HD_BARRIER:
    REQUIRE(c, c->routine->thread, "there is a barrier, and no block of threads");
    REQUIRE(c, !c->divergence, "a barrier is under the test %s, which only some threads may pass",
            hd_print_expr(c->cx, c->divergence));
    break;
  default: check_operands(c, s); // the rest have no statements inside them
  }
}

void hd_check_routine(hd_context *cx, const hd_routine *routine, unsigned ensured) {
  checker c = {.cx = cx, .routine = routine, .ensured = ensured};
  open_scope(&c, NULL);
  HD_EACH (argument, routine->arguments) {
    REQUIRE(&c, (*argument)->space == HD_GLOBAL, "the argument %s is not in global memory",
            (*argument)->name);
    learn(&c, *argument, false);
  }
  bind(&c, routine->task, false);
  bind(&c, routine->thread, true);
  check_stmt(&c, routine->body);
}
