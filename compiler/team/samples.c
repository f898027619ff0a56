#include "compiler/team/samples.h"

#include <string.h>
#include <xxhash.h>

#include "compiler/graph/network.h"

enum { NO_AXIS = -1 };

typedef struct {
  hd_func *func; // its definition: for a tensor between nodes, its producer's result
  int axis;      // that holds the samples, or NO_AXIS
  int64_t inner;
  uint64_t digest;
} func_facts;

// An expression, as it is for one sample.
typedef struct {
  uint64_t digest;
  bool is_positional; // it differs with the sample's place in the batch
} summary;

typedef struct {
  hd_context *cx;
  int64_t samples;
  hd_expr n;
  hd_map funcs; // to their facts
  // Of the func at hand:
  hd_map summaries;
  bool mixes, is_positional;
} prover;

static uint64_t mix(uint64_t digest, uint64_t value) {
  return XXH3_64bits_withSeed(&value, sizeof value, digest);
}

static const func_facts *facts_of(const prover *p, const hd_func *func) {
  return hd_map_get(&p->funcs, func);
}

static hd_expr sample_at(const prover *p, const func_facts *facts, const hd_expr *indices) {
  return hd_remainder(p->cx, hd_quotient(p->cx, indices[facts->axis], facts->inner), p->samples);
}

// ---- Data ----

// Of the elements that lie first along each axis in `cut`. False if the others do not repeat them.
static bool digest_data(const hd_func *func, const bool *cut, uint64_t *digest) {
  size_t run = hd_dtype_size(func->type);
  int outer = func->axes.count;
  for (; outer > 0 && !cut[outer - 1]; outer--) run *= (size_t)func->axes.extents[outer - 1];
  for (int axis = 0; axis < func->axes.count; axis++)
    *digest = mix(*digest, cut[axis] ? 0 : (uint64_t)func->axes.extents[axis]);
  int64_t runs = 1;
  for (int axis = 0; axis < outer; axis++) runs *= func->axes.extents[axis];
  const char *data = func->data;
  for (int64_t at = 0; at < runs; at++) {
    int64_t first = at, stride = 1;
    for (int axis = outer - 1; axis >= 0; stride *= func->axes.extents[axis--])
      if (cut[axis]) first -= at / stride % func->axes.extents[axis] * stride;
    if (first == at)
      *digest = XXH3_64bits_withSeed(data + (size_t)at * run, run, *digest);
    else if (memcmp(data + (size_t)at * run, data + (size_t)first * run, run) != 0)
      return false;
  }
  return true;
}

// ---- Expressions ----

static summary summarise(prover *p, hd_expr e);

static void add(summary *whole, summary part) {
  whole->digest = mix(whole->digest, part.digest);
  whole->is_positional |= part.is_positional;
}

static summary summarise_sample(prover *p, const func_facts *facts, const hd_expr *indices) {
  summary result = {facts->digest, false};
  p->mixes |= sample_at(p, facts, indices) != p->n;
  for (int axis = 0; axis < facts->func->axes.count; axis++) {
    if (axis == facts->axis) {
      add(&result, summarise(p, hd_quotient(p->cx, indices[axis], facts->inner * p->samples)));
      add(&result, summarise(p, hd_remainder(p->cx, indices[axis], facts->inner)));
    } else {
      add(&result, summarise(p, indices[axis]));
    }
  }
  return result;
}

// A tensor that holds no samples may still have been broadcast to the batch's size.
static summary summarise_call(prover *p, hd_expr call) {
  const func_facts *facts = facts_of(p, call->func);
  const hd_func *func = facts->func;
  if (facts->axis != NO_AXIS) return summarise_sample(p, facts, call->args);
  bool *cut = HD_ARRAY(p->cx, bool, call->count), has_cut = false;
  summary result = {0};
  for (int axis = 0; axis < call->count; axis++) {
    summary index = summarise(p, call->args[axis]);
    has_cut |= cut[axis] = index.is_positional;
    if (!cut[axis]) add(&result, index);
  }
  if (!has_cut || !hd_domain_points(&func->axes))
    result.digest = mix(result.digest, facts->digest);
  else if (func->kind == HD_FUNC_PURE)
    result = summarise(p, hd_substitute(p->cx, func->body, func->axes.vars, call->args, call->count));
  else
    result.is_positional = func->kind != HD_FUNC_DATA || !digest_data(func, cut, &result.digest);
  return result;
}

// The operands of these are sorted by when they were made, which differs between graphs.
static bool commutes(hd_expr_kind kind) {
  return kind == HD_SUM || kind == HD_ADD || kind == HD_MUL || kind == HD_AND || kind == HD_OR ||
         kind == HD_EQ;
}

static void remember(prover *p, hd_expr e, summary value) {
  hd_map_put(p->cx, &p->summaries, e, HD_COPY(p->cx, summary, &value, 1));
}

static summary summarise(prover *p, hd_expr e) {
  const summary *known = hd_map_get(&p->summaries, e);
  if (known) return *known;
  summary result = {mix(e->kind, e->type), e->kind == HD_VAR}; // all variables but n have been named
  if (e->kind == HD_CONST || e->kind == HD_SUM || e->kind == HD_MEMBER)
    result.digest = mix(result.digest, (uint64_t)e->integer);
  if (e->kind == HD_CALL) result = summarise_call(p, e);
  for (int at = 0; e->kind != HD_CALL && at < e->count; at++) {
    summary operand = summarise(p, e->args[at]);
    result.is_positional |= operand.is_positional;
    result.digest += mix(operand.digest, e->kind == HD_SUM   ? (uint64_t)e->coefficients[at]
                                         : commutes(e->kind) ? 0
                                                             : (uint64_t)at);
  }
  remember(p, e, result);
  return result;
}

// ---- Funcs ----

static void name_variable(prover *p, hd_expr var, char role, int place) {
  if (var->kind == HD_VAR) remember(p, var, (summary){mix((uint64_t)role, (uint64_t)place), false});
}

// Writes the index of the axis that holds the samples in terms of n.
static hd_rewriter expose_sample(prover *p, const func_facts *facts) {
  if (facts->axis == NO_AXIS) return (hd_rewriter){0};
  const hd_domain *axes = &facts->func->axes;
  int64_t extents[] = {axes->extents[facts->axis] / p->samples / facts->inner, p->samples, facts->inner};
  hd_expr parts[] = {hd_var(p->cx, "outer", extents[0]), p->n, hd_var(p->cx, "rest", extents[2])};
  name_variable(p, parts[0], 'o', facts->axis);
  name_variable(p, parts[2], 'r', facts->axis);
  hd_expr index = hd_ravel(p->cx, parts, extents, HD_COUNT(parts));
  return hd_substitution(p->cx, &axes->vars[facts->axis], &index, 1);
}

// Sets the axis and the inner extent by which `sample`, an expression of the func's axes, is n.
static bool find_samples(prover *p, func_facts *facts, hd_expr sample) {
  const hd_domain *axes = &facts->func->axes;
  for (facts->axis = 0; facts->axis < axes->count; facts->axis++) {
    int64_t extent = axes->extents[facts->axis], each = extent / p->samples;
    if (extent % p->samples || !hd_depends(p->cx, sample, axes->vars[facts->axis])) continue;
    for (int64_t factor = 1; factor * factor <= each; factor++) {
      for (int twin = 0; twin < 2 && each % factor == 0; twin++) {
        facts->inner = twin ? factor : each / factor;
        hd_rewriter exposed = expose_sample(p, facts);
        if (hd_rewrite(p->cx, &exposed, sample) == p->n) return true;
      }
    }
  }
  return false;
}

static void digest_definition(prover *p, func_facts *facts) {
  hd_context *cx = p->cx;
  const hd_func *func = facts->func;
  hd_rewriter exposed = expose_sample(p, facts);
  summary whole = {mix(mix(func->kind, func->combiner), (uint64_t)facts->axis), false};
  for (int axis = 0; axis < func->axes.count; axis++) name_variable(p, func->axes.vars[axis], 'a', axis);
  for (int step = 0; step < func->steps.count; step++) {
    name_variable(p, func->steps.vars[step], 's', step);
    whole.digest = mix(whole.digest, (uint64_t)func->steps.extents[step]);
  }
  add(&whole, summarise(p, hd_rewrite(cx, &exposed, func->body)));
  if (func->condition) add(&whole, summarise(p, hd_rewrite(cx, &exposed, func->condition)));
  HD_EACH (assignment, func->assignments) {
    add(&whole, summarise(p, hd_rewrite(cx, &exposed, assignment->value)));
    add(&whole, summarise(p, hd_rewrite(cx, &exposed, hd_call(cx, facts->func, assignment->at))));
  }
  facts->digest = whole.digest;
  p->is_positional |= whole.is_positional;
}

static void study(prover *p, hd_func *func) {
  func_facts *facts = HD_COPY(p->cx, func_facts, (&(func_facts){func, NO_AXIS, 1, 0}), 1);
  hd_map_put(p->cx, &p->funcs, func, facts);
  if (!hd_domain_points(&func->axes)) return;
  if (func->kind == HD_FUNC_DATA) {
    digest_data(func, HD_ARRAY(p->cx, bool, func->axes.count), &facts->digest);
    return;
  }
  p->summaries = (hd_map){0};
  hd_exprs calls = hd_func_calls(p->cx, func);
  HD_EACH (call, calls) {
    const func_facts *read = facts_of(p, (*call)->func);
    if (read->axis == NO_AXIS) continue;
    p->mixes |= !find_samples(p, facts, sample_at(p, read, (*call)->args));
    break;
  }
  if (!p->mixes) digest_definition(p, facts);
}

// ---- The graph ----

static void study_all(prover *p, hd_func *result, hd_map *seen) {
  hd_funcs order = {0};
  hd_func_order(p->cx, result, seen, &order);
  HD_EACH (func, order)
    if (!p->mixes && !facts_of(p, *func)) study(p, *func);
}

static void check_output(const prover *p, const hd_port *output, hd_sample_proof *proof) {
  const func_facts *facts = facts_of(p, output->value->func);
  const hd_shape *shape = &output->value->shape;
  if (!facts || facts->axis != 0 || facts->inner * p->samples != shape->dims[0]) {
    proof->obstacle =
        hd_format(p->cx, "output '%s' does not have the samples on its first axis", output->name);
    return;
  }
  proof->digest = mix(proof->digest, facts->digest);
  for (int axis = 0; axis < shape->rank; axis++)
    proof->digest = mix(proof->digest, (uint64_t)(axis ? shape->dims[axis] : facts->inner));
}

hd_sample_proof hd_prove_samples_apart(hd_context *cx, hd_graph *graph, const bool *is_batched,
                                       int64_t samples) {
  prover p = {.cx = cx, .samples = samples, .n = hd_var(cx, "n", samples)};
  hd_sample_proof proof = {0};
  hd_map seen = {0};
  hd_graph_prune(cx, graph);
  // A number may be worked out from a whole shape, and yet not depend on the batch's size.
  HD_EACH (node, graph->nodes)
    HD_EACH (input, (*node)->inputs)
      if ((*input)->is_constant && hd_shape_elements(&(*input)->shape) == 1) hd_value_data(cx, *input);
  for (int at = 0; at < graph->inputs.count; at++) {
    func_facts facts = {graph->inputs.items[at].value->func, is_batched[at] ? 0 : NO_AXIS, 1,
                        mix('i', (uint64_t)at)};
    hd_map_put(cx, &p.funcs, facts.func, HD_COPY(cx, func_facts, &facts, 1));
  }
  HD_EACH (node, graph->nodes) {
    for (int at = 0; at < (*node)->outputs.count; at++) {
      hd_func *result = (*node)->definition->outputs.items[at].func;
      study_all(&p, result, &seen);
      if (p.mixes) return (hd_sample_proof){.mixer = *node};
      hd_map_put(cx, &p.funcs, (*node)->outputs.items[at]->func, facts_of(&p, result));
    }
    if (p.is_positional && !proof.obstacle)
      proof.obstacle =
          hd_format(cx, "%s treats a sample by its place in the batch", hd_node_subject(cx, *node));
  }
  HD_EACH (output, graph->outputs)
    if (!proof.obstacle) check_output(&p, output, &proof);
  return proof;
}
