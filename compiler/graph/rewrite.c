#include "compiler/graph/rewrite.h"

#include "compiler/graph/flow.h"
#include "compiler/graph/match.h"
#include "compiler/graph/twins.h"

// Rewrites that undo each other, or that match what they build, would never end.
enum { REWRITES_ALLOWED = 1000, REWRITES_ALLOWED_PER_NODE = 64 };

typedef struct {
  const char *subject; // for errors; NULL until it is first tried
  bool is_dead, is_placed;
} node_state;

typedef struct {
  hd_rewriting rewriting;
  hd_map states;    // from the nodes that are or were in the graph
  hd_nodes pending; // to be tried, the last first
} editor;

static node_state *state_of(const editor *e, const hd_node *node) {
  return hd_map_get(&e->states, node);
}

// ---- Keeping track of uses ----

static void add_reads(hd_context *cx, editor *e, hd_node *node) {
  HD_EACH (input, node->inputs) {
    if ((*input)->is_constant) continue;
    hd_uses *uses = hd_uses_of(cx, &e->rewriting, *input);
    HD_PUSH(cx, uses->readers, node);
  }
}

static void add_node(hd_context *cx, editor *e, hd_node *node) {
  hd_map_put(cx, &e->states, node, HD_NEW(cx, node_state));
  add_reads(cx, e, node);
}

// Takes in the drafts that a value needs.
static void adopt(hd_context *cx, editor *e, const hd_value *value) {
  hd_node *node = value->producer;
  if (!node || state_of(e, node)) return;
  HD_EACH (input, node->inputs) adopt(cx, e, *input);
  add_node(cx, e, node);
  HD_PUSH(cx, e->pending, node);
}

static bool is_needed(hd_context *cx, editor *e, const hd_node *node) {
  HD_EACH (result, node->outputs) {
    const hd_uses *uses = hd_uses_of(cx, &e->rewriting, *result);
    if (uses->is_output || uses->readers.count || (*result)->variable) return true;
  }
  return false;
}

// Removes one read by `reader` of each of `inputs`, and adds the nodes that this leaves unread to `dead`.
static void drop_reads(hd_context *cx, editor *e, const hd_node *reader, hd_values inputs, hd_nodes *dead) {
  HD_EACH (input, inputs) {
    if ((*input)->is_constant) continue;
    hd_nodes *readers = &hd_uses_of(cx, &e->rewriting, *input)->readers;
    int at = readers->count - 1;
    while (readers->items[at] != reader) at--;
    readers->items[at] = readers->items[--readers->count];
    if (readers->count == 1) HD_PUSH(cx, e->pending, readers->items[0]); // its operand is private now
    if ((*input)->producer && !is_needed(cx, e, (*input)->producer)) HD_PUSH(cx, *dead, (*input)->producer);
  }
}

// ---- Replacing a result ----

// Expands the node's op again, for its present inputs and the types of its results.
static void redefine(hd_context *cx, const hd_graph *graph, hd_node *node) {
  hd_func **inputs = HD_ARRAY(cx, hd_func *, node->inputs.count);
  hd_dtype *types = HD_ARRAY(cx, hd_dtype, node->outputs.count);
  for (int i = 0; i < node->inputs.count; i++) inputs[i] = node->inputs.items[i]->func;
  for (int i = 0; i < node->outputs.count; i++) types[i] = node->outputs.items[i]->type;
  bool keeps_f32 = node->definition->keeps_f32;
  node->definition = hd_instantiate_as(cx, graph->library, node->op, inputs, node->inputs.count,
                                       &node->attributes, NULL, node->is_retyped ? types : NULL);
  node->definition->keeps_f32 = keeps_f32;
}

// The node becomes the draft. It keeps its place in the graph and its result, so no reader changes.
static void become(hd_context *cx, editor *e, hd_node *node, const hd_node *draft, hd_nodes *dead) {
  hd_node old = *node;
  HD_EACH (input, draft->inputs) adopt(cx, e, *input);
  *node = *draft;
  node->outputs = old.outputs;
  node->is_retyped = e->rewriting.schedules != NULL;
  if (node->is_retyped) redefine(cx, e->rewriting.graph, node);
  *state_of(e, node) = (node_state){0};
  hd_map_put(cx, &e->rewriting.reusable, node, NULL);
  add_reads(cx, e, node);
  drop_reads(cx, e, node, old.inputs, dead);
  HD_PUSH(cx, e->pending, node);
}

static void redirect_readers(hd_context *cx, editor *e, const hd_value *old, hd_value *value) {
  hd_uses *from = hd_uses_of(cx, &e->rewriting, old), *to = hd_uses_of(cx, &e->rewriting, value);
  adopt(cx, e, value);
  HD_EACH (reader, from->readers) {
    HD_EACH (input, (*reader)->inputs)
      if (*input == old) *input = value;
    redefine(cx, e->rewriting.graph, *reader);
    HD_PUSH(cx, to->readers, *reader);
  }
  HD_EACH (output, e->rewriting.graph->outputs)
    if (output->value == old) output->value = value;
  to->is_output |= from->is_output;
  *from = (hd_uses){0};
}

static bool is_lone_draft(const editor *e, const hd_value *value) {
  return value->producer && !state_of(e, value->producer) && value->producer->outputs.count == 1;
}

// Has all that used the node's result use `value`, and drops the nodes that nothing needs then.
static void replace_uses(hd_context *cx, editor *e, hd_node *node, hd_value *value) {
  hd_graph *graph = e->rewriting.graph, *drafts = &e->rewriting.drafts;
  const hd_value *old = node->outputs.items[0];
  hd_nodes dead = {0};
  HD_EACH (reader, hd_uses_of(cx, &e->rewriting, old)->readers) HD_PUSH(cx, e->pending, *reader);
  if (value->type != old->type && !is_lone_draft(e, value))
    value = hd_graph_convert(cx, drafts, node->name, value, old->type);
  if (is_lone_draft(e, value)) {
    become(cx, e, node, value->producer, &dead);
  } else {
    redirect_readers(cx, e, old, value);
    HD_PUSH(cx, dead, node);
  }
  while (dead.count) {
    hd_node *unread = dead.items[--dead.count];
    state_of(e, unread)->is_dead = true;
    drop_reads(cx, e, unread, unread->inputs, &dead);
  }
  HD_EACH (folded, drafts->folded) HD_PUSH(cx, graph->folded, *folded);
}

// ---- The whole graph ----

// Returns the rewrite that it applied, or NULL.
static const hd_graph_rewrite *try_node(hd_context *cx, editor *e, hd_node *node) {
  node_state *state = state_of(e, node);
  if (state->is_dead || node->outputs.items[0]->variable) return NULL;
  if (!state->subject) state->subject = hd_node_subject(cx, node);
  e->rewriting.drafts = (hd_graph){.library = e->rewriting.graph->library, .block = node->block};
  e->rewriting.effort = (hd_effort){0};
  hd_subject_push(cx, state->subject);
  hd_replacement found = hd_find_replacement(cx, &e->rewriting, node, NULL);
  if (found.value) replace_uses(cx, e, node, found.value);
  hd_subject_pop(cx);
  return found.rewrite;
}

static hd_node *unplaced_producer(const editor *e, const hd_node *node) {
  HD_EACH (input, node->inputs)
    if ((*input)->producer && !state_of(e, (*input)->producer)->is_placed) return (*input)->producer;
  return NULL;
}

// Drops the dead nodes from the graph's list, and puts each new one just before its first reader.
static void place_nodes(hd_context *cx, editor *e) {
  hd_graph *graph = e->rewriting.graph;
  hd_nodes placed = {0}, path = {0};
  HD_EACH (output, graph->outputs) // a new node may have no reader
    if (output->value->producer) HD_PUSH(cx, graph->nodes, output->value->producer);
  HD_EACH (node, graph->nodes) {
    if (!state_of(e, *node)->is_dead && !state_of(e, *node)->is_placed) HD_PUSH(cx, path, *node);
    while (path.count) {
      hd_node *last = path.items[path.count - 1], *producer = unplaced_producer(e, last);
      if (producer) {
        HD_PUSH(cx, path, producer);
        continue;
      }
      state_of(e, last)->is_placed = true;
      HD_PUSH(cx, placed, last);
      path.count--;
    }
  }
  HD_EACH (node, placed) state_of(e, *node)->is_placed = false;
  graph->nodes = placed;
  hd_flow_order_blocks(cx, graph);
}

static bool builds_known_ops(const hd_library *library, hd_clauses clauses) {
  HD_EACH (clause, clauses) {
    if ((*clause)->kind == HD_CLAUSE_MATCH) continue;
    if (!hd_calls_keep_meaning(library, (*clause)->value) || !builds_known_ops(library, (*clause)->body))
      return false;
  }
  return true;
}

// A user's come first.
static void list_rewrites(hd_context *cx, hd_rewriting *rewriting) {
  const hd_library *library = rewriting->graph->library;
  int count;
  const hd_graph_rewrite *const *all = hd_library_rewrites(library, &count);
  for (int is_built_in = 0; is_built_in < 2; is_built_in++)
    for (int i = 0; i < count; i++)
      if (all[i]->is_built_in == is_built_in &&
          all[i]->is_after_precision == (rewriting->schedules != NULL) &&
          (!is_built_in || builds_known_ops(library, all[i]->clauses)))
        HD_PUSH(cx, rewriting->rewrites, all[i]);
}

static void merge_twins(hd_context *cx, editor *e) {
  hd_map seen = {.by_text = true};
  HD_EACH (node, e->rewriting.graph->nodes) {
    if (hd_uses_of(cx, &e->rewriting, (*node)->outputs.items[0])->is_output) continue;
    const hd_node *twin = hd_earlier_twin(cx, e->rewriting.schedules, &seen, *node);
    if (twin) replace_uses(cx, e, *node, twin->outputs.items[0]);
  }
  e->pending.count = 0;
}

// Each sweep starts from the outputs, so that the longest form of a pattern is met first. The neighbours of a
// change are tried again at once, which leaves little for later sweeps.
static void apply_rewrites(hd_context *cx, hd_graph *graph, const struct hd_schedules *schedules) {
  editor e = {.rewriting = {graph, schedules}};
  list_rewrites(cx, &e.rewriting);
  hd_graph_prune(cx, graph);
  HD_EACH (output, graph->outputs) hd_uses_of(cx, &e.rewriting, output->value)->is_output = true;
  HD_EACH (node, graph->nodes) add_node(cx, &e, *node);
  if (schedules) merge_twins(cx, &e);
  int allowed = REWRITES_ALLOWED + REWRITES_ALLOWED_PER_NODE * graph->nodes.count, applied = 0;
  const hd_graph_rewrite *suspect = NULL;
  for (int before = -1; applied > before; place_nodes(cx, &e)) {
    before = applied;
    HD_EACH (node, graph->nodes) HD_PUSH(cx, e.pending, *node);
    while (e.pending.count) {
      const hd_graph_rewrite *rewrite = try_node(cx, &e, e.pending.items[--e.pending.count]);
      if (!rewrite) continue;
      if (!suspect || suspect->is_built_in || !rewrite->is_built_in) suspect = rewrite;
      if (++applied > allowed)
        hd_raise_at(cx, suspect->where,
                    "rewriting has not ended after %d steps; does '%s' match what it builds, or undo "
                    "another rewrite?",
                    allowed, suspect->name);
    }
  }
  if (graph->steps.count) hd_graph_prune(cx, graph); // a variable may have lost its last reader
  hd_check_node_count(cx, (size_t)graph->nodes.count);
}

void hd_rewrite_graph(hd_context *cx, hd_graph *graph) {
  apply_rewrites(cx, graph, NULL);
}

void hd_rewrite_narrowed_graph(hd_context *cx, hd_graph *graph, const struct hd_schedules *schedules) {
  apply_rewrites(cx, graph, schedules);
}
