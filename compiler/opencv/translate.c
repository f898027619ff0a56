#include "compiler/opencv/translate.h"

#include <string.h>
#include <strings.h>

#include "compiler/graph/traits.h"
#include "compiler/lang/parser.h"
#include "compiler/opencv/nest.h"

enum { MOST_NOTES = 8 };

// The functions with which OpenCV pads a layer's input. Here that is the op's stage `padded`.
static const char *const padding_suffixes[] = {"_constant_exterior", "_padded_sq"};

// An entry of the file that schedules a kernel's result.
typedef struct {
  const hd_yaml *function;
  const hd_node *node; // that our rule is for
  hd_cv_nest nest;
  const char *padding; // the directives for its stage `padded`, or NULL
} rule;

typedef struct {
  const hd_source *source;
  const hd_yaml *patterns;
  hd_map last_nodes, ruled_nodes; // by the layer's name
  hd_map readers;                 // from values, to their count
  hd_map rules;                   // by node
  hd_map omissions;               // from entries, to what is left out of them
} translator;

static bool ends_with(const char *text, const char *suffix, int (*compare)(const char *, const char *)) {
  return strlen(text) > strlen(suffix) && compare(text + strlen(text) - strlen(suffix), suffix) == 0;
}

bool hd_is_opencv_schedule(const hd_source *source) {
  return hd_has_yaml_header(source->text) || ends_with(source->path, ".yml", strcasecmp) ||
         ends_with(source->path, ".yaml", strcasecmp);
}

static void omit(hd_context *cx, translator *t, const hd_yaml *function, const char *why) {
  hd_map_put(cx, &t->omissions, function, hd_format(cx, "%s %s", hd_string_print(cx, function->key), why));
}

// ---- From their functions to our nodes ----

static void count_reader(hd_context *cx, translator *t, const hd_value *value) {
  if (!hd_map_get(&t->readers, value)) hd_map_put(cx, &t->readers, value, HD_NEW(cx, int));
  ++*(int *)hd_map_get(&t->readers, value);
}

// A rule for a layer goes to the first of its nodes that has a reduction, else to the first.
static void survey(hd_context *cx, translator *t, const hd_graph *graph) {
  HD_EACH (output, graph->outputs) count_reader(cx, t, output->value);
  HD_EACH (each, graph->nodes) {
    const hd_node *node = *each, *ruled = node->name ? hd_map_get(&t->ruled_nodes, node->name) : NULL;
    HD_EACH (input, node->inputs) count_reader(cx, t, *input);
    if (!node->name) continue;
    hd_map_put(cx, &t->last_nodes, node->name, node);
    if (!ruled || (!hd_has_steps(ruled->definition) && hd_has_steps(node->definition)))
      hd_map_put(cx, &t->ruled_nodes, node->name, node);
  }
}

static bool have_one_shape(const hd_value *a, const hd_value *b) {
  return a->shape.rank == b->shape.rank &&
         memcmp(a->shape.dims, b->shape.dims, (size_t)a->shape.rank * sizeof *a->shape.dims) == 0;
}

// The node before this one, if this one only maps its values and nothing else reads them.
static const hd_node *fused_producer(const translator *t, const hd_node *node) {
  const hd_value *mapped = NULL;
  HD_EACH (input, node->inputs) {
    if ((*input)->is_constant) continue;
    if (mapped) return NULL;
    mapped = *input;
  }
  bool is_fused = mapped && mapped->producer && mapped->producer->name && !hd_has_steps(node->definition) &&
                  have_one_shape(mapped, node->outputs.items[0]) &&
                  *(int *)hd_map_get(&t->readers, mapped) == 1;
  return is_fused ? mapped->producer : NULL;
}

// OpenCV schedules fused layers by the name of the last, and Heddle by that of the first.
static const hd_node *head_of(const translator *t, const char *layer) {
  const hd_node *node = hd_map_get(&t->last_nodes, layer);
  if (!node) return NULL;
  while (fused_producer(t, node)) node = fused_producer(t, node);
  return hd_map_get(&t->ruled_nodes, node->name);
}

static rule *rule_of(const translator *t, const char *layer) {
  const hd_node *head = head_of(t, layer);
  return head ? hd_map_get(&t->rules, head) : NULL;
}

// ---- Entries ----

static bool is_after(const translator *t, const char *layer, const char *other) {
  const hd_node *node = hd_map_get(&t->last_nodes, layer);
  while (node && strcmp(node->name, other) != 0) node = fused_producer(t, node);
  return node;
}

static void read_layer(hd_context *cx, translator *t, const hd_yaml *function) {
  const hd_node *head = head_of(t, function->key);
  rule *r = HD_NEW(cx, rule), *rival = hd_map_get(&t->rules, head);
  *r = (rule){function, head,
              .nest =
                  hd_cv_nest_read(cx, function, t->patterns, &head->definition->outputs.items[0].func->axes)};
  if (r->nest.compute_at || r->nest.store_at)
    omit(cx, t, function, "is a layer's result, so its compute_at and store_at have no counterpart");
  if (!r->nest.has_loop_directives) return;
  hd_cv_nest_finish(cx, &r->nest);
  const rule *last = !rival || is_after(t, function->key, rival->function->key) ? r : rival;
  if (rival)
    omit(cx, t, (last == r ? rival : r)->function,
         hd_format(cx, "is fused into %s, whose directives are used",
                   hd_string_print(cx, last->function->key)));
  hd_map_put(cx, &t->rules, head, last);
}

static const hd_func *padding_of(const hd_node *node) {
  HD_EACH (stage, node->definition->stages)
    if (strcmp(stage->name, "padded") == 0) return stage->func;
  return NULL;
}

static const hd_cv_loop *level_of(hd_context *cx, const translator *t, const rule *r,
                                  const hd_yaml *placement) {
  if (!placement) return NULL;
  if (rule_of(t, placement->key) != r)
    hd_raise_at(cx, placement->where, "this can be placed only in %s, which reads it", r->function->key);
  return hd_cv_nest_level(cx, &r->nest, placement);
}

// NULL if the stage stays inlined.
static const char *place_padding(hd_context *cx, translator *t, const rule *r, const hd_yaml *function) {
  hd_cv_nest nest = hd_cv_nest_read(cx, function, t->patterns, &padding_of(r->node)->axes);
  const hd_cv_loop *compute = level_of(cx, t, r, nest.compute_at), *store = level_of(cx, t, r, nest.store_at);
  if (!compute && !nest.is_root && !nest.compute_at) {
    if (nest.has_loop_directives || nest.store_at)
      omit(cx, t, function, "has neither compute_at nor compute_root, so it is inlined and has no loops");
    return NULL;
  }
  HD_EACH (loop, nest.loops) {
    if (!compute || (loop->mark != HD_CV_PARALLEL && loop->mark != HD_CV_GPU_BLOCKS)) continue;
    loop->mark = HD_CV_SERIAL;
    omit(cx, t, function, "is computed inside a task, so its own parallel loops have no counterpart");
  }
  hd_cv_nest_finish(cx, &nest);
  if (!compute) return hd_format(cx, ".compute_root()%s", hd_text_string(&nest.calls));
  for (const hd_cv_loop *between = compute; store && between < store; between++) {
    if (!between->ours || between->mark == HD_CV_SERIAL) continue;
    omit(cx, t, function, "is stored where it is computed, as store_at can reach over serial loops alone");
    store = NULL;
  }
  bool is_shared = compute->mark == HD_CV_GPU_BLOCKS && !nest.has_loop_directives &&
                   hd_cv_nest_has(&r->nest, HD_CV_GPU_THREADS);
  return hd_format(cx, "%s.compute_at(out, %s)%s",
                   store && store > compute ? hd_format(cx, ".store_at(out, %s)", store->ours) : "",
                   compute->ours, is_shared ? ".cooperative()" : hd_text_string(&nest.calls));
}

static void read_inner_function(hd_context *cx, translator *t, const hd_yaml *function) {
  const char *name = function->key, *layer = NULL;
  for (int i = 0; i < HD_COUNT(padding_suffixes); i++)
    if (ends_with(name, padding_suffixes[i], strcmp))
      layer = hd_format(cx, "%.*s", (int)(strlen(name) - strlen(padding_suffixes[i])), name);
  rule *r = layer ? rule_of(t, layer) : NULL;
  if (r && padding_of(r->node))
    r->padding = place_padding(cx, t, r, function);
  else if (r || !layer || !head_of(t, layer))
    omit(cx, t, function, "has no counterpart: the network computes no such layer or stage");
  else
    omit(cx, t, function, "is left out, as its layer has no directives");
}

// ---- Writing ----

static bool is_for_gpus(const rule *r) {
  return hd_cv_nest_has(&r->nest, HD_CV_GPU_BLOCKS) || hd_cv_nest_has(&r->nest, HD_CV_GPU_THREADS);
}

static void write_rule(hd_text *text, const rule *r) {
  hd_context *cx = text->cx;
  const hd_instance *op = r->node->definition;
  hd_text_line(text, "\n# Line %d: %s", r->function->where.line, hd_string_print(cx, r->function->key));
  hd_text_line(text, "schedule layer %s on %s {", hd_string_print(cx, r->node->name),
               is_for_gpus(r) ? "cuda, opencl" : "cpu");
  text->indent++;
  if (op->outputs.items[0].func->axes.count > 2)
    hd_text_line(text, "layout %s = model_order", op->outputs.items[0].name);
  HD_EACH (child, op->children) {
    if (!(*child)->outputs.count || (*child)->outputs.items[0].func->kind != HD_FUNC_PURE) continue;
    hd_text_line(text, "use as_defined() on %s", (*child)->name);
    hd_text_line(text, "%s.compute_inline()", (*child)->name);
  }
  if (r->nest.calls.length) hd_text_line(text, "out%s", r->nest.calls.chars);
  if (r->padding) hd_text_line(text, "padded%s", r->padding);
  text->indent--;
  hd_text_line(text, "}");
}

static void write_notes(hd_text *notes, const translator *t, const hd_yaml *functions, int foreign,
                        hd_api api) {
  size_t told = 0;
  HD_EACH (function, functions->items) {
    const char *omission = hd_map_get(&t->omissions, *function);
    if (omission && told++ < MOST_NOTES)
      hd_text_line(notes, "%s:%d: %s", t->source->path, (*function)->where.line, omission);
  }
  if (told > MOST_NOTES)
    hd_text_line(notes, "%s: and %zu more such functions, which 'heddle show schedule' lists",
                 t->source->path, told - MOST_NOTES);
  if (foreign)
    hd_text_line(notes, "%s: on %s, the built-in rules take the place of its %d for %s", t->source->path,
                 hd_api_name(api), foreign, api == HD_CPU ? "GPUs" : "the cpu");
}

static const hd_yaml *read_functions(hd_context *cx, translator *t) {
  const hd_yaml *file = hd_yaml_parse(cx, t->source), *functions = hd_yaml_find(file, "scheduling");
  if (!functions || (functions->kind != HD_YAML_MAP && (functions->items.count || *functions->text)))
    hd_raise_at(cx, (functions ? functions : file)->where,
                "an OpenCV schedule needs 'scheduling:', with the layers' names under it");
  t->patterns = hd_yaml_find(file, "patterns");
  HD_EACH (function, functions->items)
    if (head_of(t, (*function)->key)) read_layer(cx, t, *function);
  HD_EACH (function, functions->items)
    if (!head_of(t, (*function)->key)) read_inner_function(cx, t, *function);
  return functions;
}

hd_translation hd_translate_opencv(hd_context *cx, const hd_source *source, const hd_graph *graph, hd_api api,
                                   hd_text *notes) {
  translator t = {.source = source, .last_nodes.by_text = true, .ruled_nodes.by_text = true};
  survey(cx, &t, graph);
  const hd_yaml *functions = read_functions(cx, &t);

  hd_translation result = {.origins.by_text = true};
  hd_text text = {.cx = cx};
  int foreign = 0;
  HD_EACH (function, functions->items) {
    const char *omission = hd_map_get(&t.omissions, *function);
    const rule *r = rule_of(&t, (*function)->key);
    if (omission) hd_text_line(&text, "\n# Line %d: %s.", (*function)->where.line, omission);
    if (!r || r->function != *function) continue;
    write_rule(&text, r);
    hd_map_put(cx, &result.origins, r->node->name, &(*function)->where);
    foreign += is_for_gpus(r) != (api != HD_CPU);
  }
  if (notes) write_notes(notes, &t, functions, foreign, api);
  const char *rules = hd_text_string(&text);
  const char *definition = "\n# Keeps a called op from taking its own rule.\ndefine as_defined() {\n}\n";
  result.rules =
      (hd_source){hd_format(cx, "%s (translated)", source->path),
                  hd_format(cx, "version 2\n%s%s", strstr(rules, "as_defined") ? definition : "", rules)};
  return result;
}
