// Expanding an op: its statements in order, the ops that they call, and its outputs.
#include "compiler/base/text.h"
#include "compiler/ir/sizes.h"
#include "compiler/lang/expansion.h"

#include <string.h>

enum { MAX_CALL_DEPTH = 32, STEPS_OF_A_CALL = 256 };

// ---- Errors ----

// "conv(x = f32[1, 3, 8, 8], w = f32[4, 3, 3, 3])"
static const char *describe(const hd_expansion *expansion) {
  hd_context *cx = expansion->scope.cx;
  const hd_op *op = expansion->instance->op;
  hd_text arguments = {.cx = cx};
  for (int i = 0; i < op->inputs.count; i++)
    hd_text_item(&arguments, hd_format(cx, "%s = %s", op->inputs.items[i].name,
                                       hd_func_shape_print(cx, expansion->arguments[i])));
  return hd_format(cx, "%s(%s)", op->name, hd_text_string(&arguments));
}

void hd_refuse_layer(const hd_expansion *expansion, hd_location where, const char *message) {
  hd_text text = {.cx = expansion->scope.cx};
  hd_text_add(&text, "%s\n  in %s", message, describe(expansion));
  if (where.source) hd_text_add(&text, ", at %s:%d:%d", where.source->path, where.line, where.column);
  for (const hd_expansion *caller = expansion->caller; caller; caller = caller->caller)
    hd_text_add(&text, "\n  called by %s", describe(caller));
  hd_raise(text.cx, HD_INVALID, "%s", hd_text_string(&text));
}

static const char *message_of(hd_expansion *expansion, const hd_statement *statement) {
  hd_site site = hd_site_of(expansion);
  hd_context *cx = site.scope.cx;
  hd_text message = {.cx = cx};
  if (!statement->message)
    hd_text_add(&message, "%s must %s", hd_syntax_print(cx, statement->value),
                statement->least ? "be in range" : "hold");
  HD_EACH (piece, statement->items) {
    hd_constant value = hd_evaluate_constant(&site.scope, *piece);
    hd_text_add(&message, "%s", value.kind == HD_WORD ? value.word : hd_constant_print(cx, value));
  }
  return hd_text_string(&message);
}

static void check_requirement(hd_expansion *expansion, const hd_statement *statement) {
  hd_site site = hd_site_of(expansion);
  hd_expr test = hd_evaluate_test(&site.scope, statement->value);
  if (hd_is_true(test)) return;
  const char *message = message_of(expansion, statement);
  if (!hd_require_of_sizes(site.scope.cx, test, message))
    hd_refuse_layer(expansion, statement->where, message);
}

// So that a schedule can place the op's stages with no regard for the test.
static hd_expr bypass_stage(hd_context *cx, hd_expr e, void *state) {
  if (e->kind != HD_CALL || e->func->kind != HD_FUNC_PURE) return e;
  for (const hd_expansion *expansion = state; expansion; expansion = expansion->caller) {
    HD_EACH (stage, expansion->instance->stages) {
      if (stage->func != e->func) continue;
      hd_expr body = hd_rewrite(cx, &(hd_rewriter){.rule = bypass_stage, .state = state}, e->func->body);
      return hd_substitute(cx, body, e->func->axes.vars, e->args, e->count);
    }
  }
  return e;
}

static void add_limit(hd_expansion *expansion, const hd_statement *statement) {
  hd_func *faults = hd_define_faults(expansion, statement);
  faults->body =
      hd_rewrite(expansion->scope.cx, &(hd_rewriter){.rule = bypass_stage, .state = expansion}, faults->body);
  hd_instance *outermost = expansion->instance;
  for (const hd_expansion *caller = expansion->caller; caller; caller = caller->caller)
    outermost = caller->instance;
  if (hd_domain_points(&faults->axes) && !hd_is_zero(faults->body))
    HD_PUSH(expansion->scope.cx, outermost->limits, (hd_limit){faults, message_of(expansion, statement)});
}

// ---- Algorithms ----

static void consult_chooser(hd_expansion *expansion) {
  const hd_chooser *chooser = expansion->chooser;
  if (expansion->has_chosen || !chooser) return;
  expansion->has_chosen = true;
  expansion->algorithm =
      chooser->choose(expansion->scope.cx, expansion->instance, chooser->state, &expansion->chosen_at);
  if (!expansion->algorithm) return;
  const hd_op *op = expansion->instance->op;
  hd_text known = {.cx = expansion->scope.cx};
  HD_EACH (statement, op->body) {
    if ((*statement)->kind != HD_STATEMENT_ALGORITHM) continue;
    if (strcmp((*statement)->name, expansion->algorithm) == 0) return;
    hd_text_item(&known, (*statement)->name);
  }
  hd_raise_at(known.cx, expansion->chosen_at, "%s has no algorithm '%s'; it has %s", op->name,
              expansion->algorithm, known.length ? hd_text_string(&known) : "none to choose from");
}

static void bind_settings(hd_expansion *expansion, const hd_statement *algorithm) {
  hd_site site = hd_site_of(expansion);
  hd_context *cx = site.scope.cx;
  hd_instance *instance = expansion->instance;
  hd_text names = {.cx = cx};
  HD_EACH (setting, algorithm->items) hd_text_item(&names, (*setting)->text);
  HD_EACH (given, instance->settings) {
    bool is_known = false;
    HD_EACH (setting, algorithm->items) is_known |= strcmp((*setting)->text, given->name) == 0;
    if (!is_known)
      hd_raise_at(cx, expansion->chosen_at, "the algorithm '%s' has no setting '%s'; it has %s",
                  algorithm->name, given->name, names.length ? hd_text_string(&names) : "none");
  }
  HD_EACH (setting, algorithm->items) {
    const hd_constant *given = hd_bindings_find(&instance->settings, (*setting)->text);
    hd_constant value = given ? *given : hd_evaluate_constant(&site.scope, (*setting)->items[0]);
    HD_PUSH(cx, instance->bindings, (hd_binding){(*setting)->text, value});
  }
}

// A plan has one algorithm for all of its sizes.
static bool applies(hd_expansion *expansion, const hd_statement *algorithm) {
  if (!algorithm->value) return true;
  hd_site site = hd_site_of(expansion);
  hd_expr test = hd_evaluate_test(&site.scope, algorithm->value);
  if (test->kind == HD_CONST) return hd_is_true(test);
  hd_pin_sizes_in(site.scope.cx, test,
                  hd_format(site.scope.cx, "the algorithm '%s' of %s is for some sizes only", algorithm->name,
                            expansion->instance->op->name));
}

// The one that was asked for, else the first that applies.
static const hd_statement *choose_algorithm(hd_expansion *expansion) {
  hd_site site = hd_site_of(expansion);
  const hd_op *op = expansion->instance->op;
  consult_chooser(expansion);
  HD_EACH (slot, op->body) {
    const hd_statement *statement = *slot;
    if (statement->kind != HD_STATEMENT_ALGORITHM) continue;
    if (expansion->algorithm && strcmp(statement->name, expansion->algorithm) != 0) continue;
    int bound = expansion->instance->bindings.count;
    bind_settings(expansion, statement);
    if (applies(expansion, statement)) return statement;
    expansion->instance->bindings.count = bound;
    if (expansion->algorithm)
      hd_raise_at(site.scope.cx, expansion->chosen_at,
                  "the algorithm '%s' needs %s, which does not hold for %s", statement->name,
                  hd_syntax_print(site.scope.cx, statement->value), describe(expansion));
  }
  hd_refuse_layer(expansion, op->where, "none of the op's algorithms applies");
}

// ---- Calls ----

static hd_instance *expand(hd_expansion *expansion, const hd_bindings *attributes, hd_location where);

void hd_add_stage(hd_expansion *expansion, const char *name, hd_func *func) {
  HD_PUSH(expansion->scope.cx, expansion->instance->stages, (hd_named_stage){name, func});
}

bool hd_is_op_call(const hd_expansion *expansion, const hd_syntax *syntax) {
  const hd_op *op = syntax->kind == HD_SYNTAX_CALL ? hd_library_find(expansion->library, syntax->text) : NULL;
  if (!op) return false;
  if (!op->formula && !hd_is_function(op->name, !op->is_built_in)) return true;
  for (int i = 0; i < syntax->count; i++) {
    const hd_syntax *argument = syntax->items[i];
    if (argument->kind == HD_SYNTAX_NAME ? hd_find_tensor(expansion, argument->text) != NULL
                                         : hd_is_op_call(expansion, argument))
      return true;
  }
  return false;
}

hd_bindings hd_call_attributes(const hd_scope *scope, const hd_syntax *call, const hd_op *op) {
  int first = 0;
  while (first < call->count && call->items[first]->kind != HD_SYNTAX_KEYWORD) first++;
  hd_check_tensor_count(scope->cx, op, first, call->where);
  hd_bindings attributes = {0};
  for (int i = first; i < call->count; i++) {
    const hd_syntax *argument = call->items[i];
    if (argument->kind != HD_SYNTAX_KEYWORD)
      hd_raise_at(scope->cx, argument->where, "tensors come first, and attributes go by name");
    if (hd_bindings_find(&attributes, argument->text))
      hd_raise_at(scope->cx, argument->where, "'%s' is given twice", argument->text);
    HD_PUSH(scope->cx, attributes,
            (hd_binding){argument->text, hd_evaluate_constant(scope, argument->items[0])});
  }
  return attributes;
}

// A tensor's name, a call, or a number that stands for a scalar.
static hd_tensor_name *evaluate_tensor(hd_expansion *expansion, const hd_syntax *syntax) {
  if (hd_is_op_call(expansion, syntax)) return hd_call_op(expansion, syntax, NULL, 1);
  hd_tensor_name *tensor = syntax->kind == HD_SYNTAX_NAME ? hd_find_tensor(expansion, syntax->text) : NULL;
  if (tensor) hd_need_single_values(expansion->scope.cx, syntax->where, tensor->func);
  if (tensor) return tensor;
  hd_site site = hd_site_of(expansion);
  hd_context *cx = site.scope.cx;
  hd_term value = hd_evaluate_term(&site.scope, syntax);
  hd_func *func =
      hd_func_create(cx, HD_FUNC_PURE, "scalar", hd_storage_type(&site.scope, value), (hd_domain){0});
  func->body = hd_term_cast(&site.scope, value, func->type);
  hd_add_stage(expansion, func->name, func);
  return HD_COPY(cx, hd_tensor_name, (&(hd_tensor_name){func->name, func, .is_firm = value.is_firm}), 1);
}

// The op's name, with a number from its second use on.
static const char *name_for_call(hd_expansion *expansion, const hd_op *op) {
  hd_context *cx = expansion->scope.cx;
  int *uses = hd_map_get(&expansion->unnamed_calls, op);
  if (!uses) hd_map_put(cx, &expansion->unnamed_calls, op, uses = HD_NEW(cx, int));
  return ++*uses > 1 ? hd_format(cx, "%s%d", op->name, *uses) : op->name;
}

// Expands an op that has a body as a child of the caller, and returns its outputs.
static hd_tensor_name *define_child(hd_expansion *caller, const hd_op *op, hd_location where,
                                    const char *name, hd_tensor_name *const *tensors,
                                    const hd_bindings *attributes) {
  hd_context *cx = caller->scope.cx;
  consult_chooser(caller);
  hd_func **arguments = HD_ARRAY(cx, hd_func *, op->inputs.count);
  for (int i = 0; i < op->inputs.count; i++) {
    tensors[i]->is_read = true;
    arguments[i] = tensors[i]->func;
  }
  hd_instance *child = HD_NEW(cx, hd_instance);
  *child = (hd_instance){.op = op, .name = name, .parent = caller->instance};
  HD_PUSH(cx, caller->instance->children, child);
  hd_expansion callee = {caller->scope, caller->library, caller->chooser,
                         caller,        child,           .arguments = arguments};
  expand(&callee, attributes, where);
  hd_tensor_name *results = HD_ARRAY(cx, hd_tensor_name, op->outputs.count);
  for (int i = 0; i < op->outputs.count; i++)
    results[i] = (hd_tensor_name){name, child->outputs.items[i].func, .is_firm = true};
  return results;
}

hd_tensor_name *hd_call_op(hd_expansion *expansion, const hd_syntax *call, const char *name, int count) {
  hd_site site = hd_site_of(expansion);
  hd_context *cx = site.scope.cx;
  const hd_op *op = hd_library_find(expansion->library, call->text);
  hd_check_output_count(cx, op, count, call->where);
  hd_effort_spend(&site.scope, call->where, STEPS_OF_A_CALL);
  if (++site.scope.effort->calls > MAX_CALL_DEPTH)
    hd_raise_at(cx, call->where, "calls nest more than %d deep; does an op call itself?", MAX_CALL_DEPTH);
  hd_bindings attributes = hd_call_attributes(&site.scope, call, op);
  hd_tensor_name **tensors = HD_ARRAY(cx, hd_tensor_name *, op->inputs.count);
  for (int i = 0; i < op->inputs.count; i++) tensors[i] = evaluate_tensor(expansion, call->items[i]);
  if (!name) name = name_for_call(expansion, op);
  hd_tensor_name *results =
      op->formula ? hd_define_elementwise(expansion, op, call->where, name, tensors, &attributes)
                  : define_child(expansion, op, call->where, name, tensors, &attributes);
  site.scope.effort->calls--;
  return results;
}

// ---- Statements ----

static void define(hd_expansion *expansion, const hd_statement *statement) {
  hd_site site = hd_site_of(expansion);
  hd_context *cx = site.scope.cx;
  hd_syntaxes names = statement->items;
  if (hd_is_op_call(expansion, statement->value)) {
    hd_tensor_name *results = hd_call_op(expansion, statement->value, names.items[0]->text, names.count);
    for (int i = 0; i < names.count; i++) {
      results[i].name = names.items[i]->text;
      hd_add_tensor(expansion, names.items[i]->where, &results[i]);
    }
    return;
  }
  hd_constant value = hd_evaluate_constant(&site.scope, statement->value);
  if (names.count > 1) hd_raise_at(cx, statement->where, "only a call of an op gives several results");
  HD_PUSH(cx, expansion->instance->bindings, (hd_binding){names.items[0]->text, value});
}

static void run(hd_expansion *expansion, hd_statements statements) {
  bool has_run_algorithm = false;
  HD_EACH (slot, statements) {
    const hd_statement *statement = *slot;
    switch (statement->kind) {
    case HD_STATEMENT_DEFINE: define(expansion, statement); break;
    case HD_STATEMENT_STAGE: hd_define_stage(expansion, statement); break;
    case HD_STATEMENT_REQUIRE: check_requirement(expansion, statement); break;
    case HD_STATEMENT_LIMIT: add_limit(expansion, statement); break;
    case HD_STATEMENT_TABLE: hd_define_table(expansion, statement); break;
    case HD_STATEMENT_FOR: hd_define_updates(expansion, statement); break;
    case HD_STATEMENT_ALGORITHM:
      if (!has_run_algorithm) run(expansion, choose_algorithm(expansion)->body);
      has_run_algorithm = true;
      break;
    }
  }
}

// ---- Inputs and outputs ----

static void add_inputs(hd_expansion *expansion) {
  hd_context *cx = expansion->scope.cx;
  const hd_op *op = expansion->instance->op;
  hd_domain *domains = hd_match_inputs(expansion);
  for (int i = 0; i < op->inputs.count; i++) {
    const hd_parameter *input = &op->inputs.items[i];
    hd_func *argument = expansion->arguments[i];
    hd_func *func = hd_func_wrap(cx, input->name, argument->type, domains[i], argument);
    func->where = input->where;
    hd_add_stage(expansion, input->name, func);
    HD_PUSH(cx, expansion->instance->inputs, (hd_named_stage){input->name, func});
    hd_add_tensor(expansion, input->where,
                  HD_COPY(cx, hd_tensor_name, (&(hd_tensor_name){input->name, func, .is_firm = true}), 1));
  }
}

// What one op hands to another is an intermediate value, so only the outermost rounds to 16 bits.
static hd_dtype output_type(hd_expansion *expansion, const hd_parameter *output, hd_dtype own) {
  hd_site site = hd_site_of(expansion);
  if (expansion->result_types) {
    hd_dtype asked = expansion->result_types[output - expansion->instance->op->outputs.items];
    return asked == HD_UNROUNDED ? own : asked;
  }
  if (output->type && !expansion->instance->op->formula) return hd_evaluate_type(&site.scope, output->type);
  bool rounds = own == HD_F32 && hd_is_half(expansion->float_type) && !output->type && !expansion->caller;
  return rounds ? expansion->float_type : own;
}

static void add_output(hd_expansion *expansion, const hd_parameter *output) {
  hd_context *cx = expansion->scope.cx;
  hd_tensor_name *tensor = hd_find_tensor(expansion, output->name);
  if (!tensor) hd_raise_at(cx, output->where, "the output '%s' is never defined", output->name);
  hd_func *func = tensor->func;
  hd_need_single_values(cx, output->where, func);
  hd_domain axes = hd_match_output(expansion, output, func);
  hd_dtype type = output_type(expansion, output, func->type);
  if (tensor->is_stage && func->kind == HD_FUNC_PURE && !tensor->is_read) {
    func->body = hd_term_cast(&expansion->scope, tensor->value, type);
    func->type = type;
  } else if (!tensor->is_stage || func->type != type) {
    HD_EACH (stage, expansion->instance->stages)
      if (stage->func == func) stage->name = hd_format(cx, "%s.before", output->name);
    func = hd_func_wrap(cx, output->name, type, tensor->is_stage ? hd_domain_renew(cx, &func->axes) : axes,
                        func);
    func->where = output->where;
    hd_add_stage(expansion, output->name, func);
  }
  if (!expansion->caller) func->is_present = NULL; // a stored tensor has plain zeros
  HD_PUSH(cx, expansion->instance->outputs, (hd_named_stage){output->name, func});
}

static void define_formula(hd_expansion *expansion, const hd_bindings *attributes) {
  hd_context *cx = expansion->scope.cx;
  const hd_op *op = expansion->instance->op;
  hd_tensor_name **tensors = HD_ARRAY(cx, hd_tensor_name *, op->inputs.count);
  for (int i = 0; i < op->inputs.count; i++) tensors[i] = hd_find_tensor(expansion, op->inputs.items[i].name);
  hd_tensor_name *y = hd_define_elementwise(expansion, op, op->where, "y", tensors, attributes);
  hd_add_tensor(expansion, op->where, y);
  hd_constant shape = hd_constant_integers(cx, hd_domain_sizes(cx, &y->func->axes), y->func->axes.count);
  HD_PUSH(cx, expansion->instance->bindings, (hd_binding){"I", shape});
}

static hd_instance *expand(hd_expansion *expansion, const hd_bindings *attributes, hd_location where) {
  hd_context *cx = expansion->scope.cx;
  hd_instance *instance = expansion->instance;
  const hd_op *op = instance->op;
  expansion->tensors.by_text = true;
  expansion->float_type = HD_F32;
  for (int i = op->inputs.count; i-- > 0;)
    if (hd_is_float(expansion->arguments[i]->type)) expansion->float_type = expansion->arguments[i]->type;
  expansion->scope.real_type = hd_widened(expansion->float_type);
  expansion->scope.bindings = &instance->bindings;
  expansion->scope.refuse = hd_refuse_layer;
  expansion->scope.expansion = expansion;
  hd_dtype type = op->inputs.count ? expansion->arguments[0]->type : HD_F32;
  HD_PUSH(cx, instance->bindings, (hd_binding){"type", hd_constant_word(cx, hd_dtype_name(type))});

  hd_bind_attributes(&expansion->scope, op, attributes, where, &instance->bindings);
  add_inputs(expansion);
  hd_bind_defaults(&expansion->scope, op, &instance->bindings);
  if (op->formula) define_formula(expansion, attributes);
  run(expansion, op->body);
  HD_EACH (output, op->outputs) add_output(expansion, output);
  consult_chooser(expansion);
  return instance;
}

hd_instance *hd_instantiate(hd_context *cx, const hd_library *library, const hd_op *op,
                            hd_func *const *inputs, int input_count, const hd_bindings *attributes,
                            const hd_chooser *chooser) {
  return hd_instantiate_as(cx, library, op, inputs, input_count, attributes, chooser, NULL);
}

hd_instance *hd_instantiate_as(hd_context *cx, const hd_library *library, const hd_op *op,
                               hd_func *const *inputs, int input_count, const hd_bindings *attributes,
                               const hd_chooser *chooser, const hd_dtype *result_types) {
  if (op->identities.count) hd_raise_at(cx, op->where, "%s is no op", op->name);
  hd_check_tensor_count(cx, op, input_count, (hd_location){0});
  hd_effort effort = {0};
  hd_instance *instance = HD_NEW(cx, hd_instance);
  *instance = (hd_instance){.op = op, .name = op->name};
  hd_expansion expansion = {.scope = {cx, .effort = &effort, .has_live_sizes = true},
                            library,
                            chooser,
                            .instance = instance,
                            .arguments = inputs,
                            .result_types = result_types};
  return expand(&expansion, attributes, (hd_location){0});
}
