// Each kernel's reference is given the very inputs that the kernel had, so one fault blames one kernel.
#include "compiler/driver/watch.h"
#include "compiler/graph/in_place.h"
#include "compiler/graph/precision.h"
#include "compiler/graph/traits.h"
#include "compiler/verify/verifier.h"
#include "runtime/program.h"

#include <float.h>
#include <math.h>
#include <string.h>

#define LARGEST_F16 65504.0
#define PLAIN_TOLERANCE 1e-4

// ---- Comparing ----

hd_difference hd_difference_of(hd_context *cx, const hd_value *value, const void *expected, const void *found,
                               double tolerance, hd_dtype stored) {
  hd_view_of_slot views[] = {hd_dense_view(cx, value->type, &value->shape, NULL, expected),
                             hd_dense_view(cx, value->type, &value->shape, NULL, found)};
  double largest = hd_largest_magnitude(value->type, expected, hd_shape_elements(&value->shape), NULL);
  // The smallest numbers have few digits, and sums of products may flush them to zero.
  double grain = stored == HD_F16 ? 0x1p-24 : stored == HD_F64 ? DBL_MIN : FLT_MIN;
  hd_comparison comparison = hd_compare_real_views(&value->shape, views, tolerance, largest, grain);
  return (hd_difference){comparison, comparison.gap / (largest > 0 ? largest : 1)};
}

const char *hd_difference_print(hd_context *cx, const hd_value *value, hd_difference difference) {
  const hd_comparison *c = &difference.comparison;
  int64_t indices[HD_MAX_RANK], rest = c->at;
  for (int axis = value->shape.rank; axis-- > 0; rest /= value->shape.dims[axis])
    indices[axis] = rest % value->shape.dims[axis];
  return hd_format(cx, "%lld of %lld values differ, such as %g for %g at %s", (long long)c->differing,
                   (long long)c->elements, c->found, c->expected,
                   hd_format_list(cx, indices, value->shape.rank));
}

double hd_drift_limit(const hd_verifier *v, hd_dtype type) {
  hd_precision precision = v->settings.precision;
  if (v->options->tolerance > 0) return v->options->tolerance;
  if (precision == HD_PRECISION_BF16 || type == HD_BF16) return 1e-1;
  if (precision == HD_PRECISION_F16 || type == HD_F16) return 3e-2;
  return precision == HD_PRECISION_TF32 ? 1e-2 : 1e-3;
}

// ---- One kernel ----

typedef struct {
  hd_api api;
  int roundings;
} rounding_count;

static void count_roundings(hd_context *cx, hd_expr e, void *state) {
  (void)cx;
  rounding_count *count = state;
  if (!hd_is_float(e->type)) return;
  if (e->kind == HD_ADD || e->kind == HD_SUB || e->kind == HD_MUL || e->kind == HD_SCALE) count->roundings++;
  // OpenCL does not promise that these are rounded correctly, and no device promises it of the functions.
  if (e->kind == HD_DIV || e->kind == HD_SQRT) count->roundings += count->api == HD_OPENCL ? 2 : 1;
  if (e->kind > HD_SQRT || e->kind == HD_FMA) count->roundings += 2;
}

// Whether there is just one right result, to the last bit: the node rounds once at most.
static bool is_exact(hd_context *cx, const hd_verifier *v, const hd_node *node) {
  const hd_node_facts *facts = hd_facts_of_node(v->lowered.network, node);
  rounding_count count = {v->settings.target.api, 0};
  hd_visit(cx, facts->map, count_roundings, &count);
  return !facts->is_anchor && !node->is_retyped &&
         count.roundings <= !hd_is_half(node->outputs.items[0]->type) &&
         v->settings.precision == HD_PRECISION_F32;
}

static bool has_product(hd_context *cx, const hd_node *node) {
  hd_funcs funcs = hd_funcs_of(cx, node);
  HD_EACH (func, funcs)
    if (hd_sums_products(*func)) return true;
  return false;
}

static double tolerance_of(hd_context *cx, const hd_verifier *v, hd_nodes nodes, const hd_value *result) {
  if (v->options->tolerance > 0) return v->options->tolerance;
  bool are_exact = true, have_product = false;
  HD_EACH (node, nodes) {
    are_exact &= is_exact(cx, v, *node);
    have_product |= has_product(cx, *node);
  }
  if (are_exact) return 0;
  hd_precision precision = v->settings.precision;
  double tolerance = hd_kernel_tolerance(result->type, precision);
  HD_EACH (node, nodes)
    HD_EACH (value, (*node)->outputs)
      if (hd_is_float((*value)->type))
        tolerance = fmax(tolerance, hd_kernel_tolerance((*value)->type, precision));
  // The usual tolerance of f32 leaves room for Winograd's transforms, and would hide a sum that drifts.
  bool is_single = tolerance == hd_kernel_tolerance(HD_F32, HD_PRECISION_F32);
  return is_single && !have_product ? PLAIN_TOLERANCE : tolerance;
}

static double magnitude_of(hd_context *cx, hd_verifier *v, hd_value *value, bool *out_is_finite) {
  hd_value *twin = hd_original_of(cx, &v->original, value);
  const void *data = twin->producer ? hd_recompute(cx, v->local, twin) : hd_reference_of(cx, v->local, twin);
  return hd_largest_magnitude(twin->type, data, hd_shape_elements(&twin->shape), out_is_finite);
}

static bool is_finite(hd_context *cx, hd_verifier *v, hd_value *value) {
  hd_value *twin = hd_original_of(cx, &v->original, value);
  bool all;
  hd_largest_magnitude(twin->type, hd_reference_of(cx, v->local, twin), hd_shape_elements(&twin->shape),
                       &all);
  return all;
}

static bool reads_finite_tensors(hd_context *cx, hd_verifier *v, hd_nodes nodes) {
  HD_EACH (node, nodes)
    HD_EACH (input, (*node)->inputs)
      if (hd_facts_of_value(cx, v->lowered.network, *input)->is_stored && !is_finite(cx, v, *input))
        return false;
  return true;
}

// Blames the first layer whose values are too large, provided that some such values are rounded to f16.
static bool find_overflow(hd_context *cx, hd_verifier *v, hd_nodes nodes, hd_check_result *result) {
  const hd_node *first = NULL;
  const char *details = NULL;
  if (v->settings.precision != HD_PRECISION_F16) return false;
  HD_EACH (each, nodes) {
    const hd_node *node = *each;
    const hd_dtype *types = hd_fused_result_types(cx, v->lowered.network, node);
    bool is_cast =
             node->inputs.count == 1 && node->inputs.items[0]->type != HD_F16 && hd_only_moves(cx, node),
         overflows = false;
    HD_EACH (input, node->inputs) {
      if (!(*input)->is_constant || (*input)->type != HD_F16 || is_finite(cx, v, *input)) continue;
      overflows = true;
      first = node;
      details = "some of its weights are beyond 65504, where f16 ends";
    }
    for (int i = 0; i < node->outputs.count; i++) {
      if (node->outputs.items[i]->type != HD_F16) continue;
      double largest = magnitude_of(cx, v, is_cast ? node->inputs.items[0] : node->outputs.items[i], NULL);
      if (largest <= LARGEST_F16) continue;
      overflows |= !types || types[i] == HD_F16;
      if (first) continue;
      first = node;
      details =
          hd_format(cx, "its %s reach %.3g, and f16 ends at 65504", is_cast ? "inputs" : "values", largest);
    }
    if (!overflows) continue;
    result->verdict = HD_OVERFLOWS;
    result->layer = hd_layer_of(first);
    result->details = details;
    return true;
  }
  return false;
}

// Whether the kernel rounds or compares floats whose last bit is open. That bit then decides a whole step.
static bool may_tip(hd_context *cx, const hd_verifier *v, const hd_nodes nodes) {
  bool are_exact = true;
  HD_EACH (node, nodes) {
    are_exact &= is_exact(cx, v, *node);
    const bool *is_abrupt = hd_abrupt_inputs(cx, *node);
    for (int i = 0; i < (*node)->inputs.count; i++)
      if (!are_exact && hd_is_float((*node)->inputs.items[i]->type) && is_abrupt[i]) return true;
  }
  return false;
}

static void judge_value(hd_context *cx, hd_verifier *v, hd_nodes nodes, hd_value *value,
                        hd_check_result *result) {
  hd_value *twin = hd_original_of(cx, &v->original, value);
  double tolerance = tolerance_of(cx, v, nodes, value);
  hd_difference difference = hd_difference_of(cx, twin, hd_recompute(cx, v->local, twin),
                                              hd_map_get(&v->local->given, twin), tolerance, value->type);
  const hd_comparison *c = &difference.comparison;
  result->error = fmax(result->error, difference.error);
  if (result->verdict == HD_DEPARTS || result->verdict == HD_OVERFLOWS) return;
  if (c->differing ? !reads_finite_tensors(cx, v, nodes) : c->is_blind) {
    result->verdict = HD_NOT_CHECKED;
    result->details = c->differing ? "its inputs are not finite" : "most of its reference is not finite";
  } else if (c->differing && !find_overflow(cx, v, nodes, result)) {
    bool is_ties =
        may_tip(cx, v, nodes) && isfinite(c->gap) && (double)c->differing <= tolerance * (double)c->elements;
    result->verdict = is_ties ? HD_AGREES : HD_DEPARTS;
    result->details = hd_format(cx, "%s%s", hd_difference_print(cx, twin, difference),
                                is_ties ? "; so few may be ties, which rounding tips" : "");
  }
}

hd_check_result hd_judge_kernel(hd_context *cx, hd_verifier *v, const hd_lowered_kernel *kernel) {
  hd_nodes nodes = kernel->nodes;
  hd_check_result result = {.name = hd_kernel_label(cx, nodes),
                            .layer = hd_layer_of(hd_main_node(v->lowered.network, nodes)),
                            .details = ""};
  HD_EACH (value, nodes.items[nodes.count - 1]->outputs) judge_value(cx, v, nodes, *value, &result);
  result.is_interpreted = !v->local->has_compiled;
  hd_forget_computed(v->local);
  return result;
}

// ---- All of them ----

static double drift_of(hd_context *cx, hd_verifier *v, hd_value *twin, const void *found) {
  return hd_difference_of(cx, twin, hd_kept_reference_of(cx, v->whole, twin), found, 0, twin->type).error;
}

hd_check_results hd_judge_kernels(hd_context *cx, hd_verifier *v) {
  hd_check_results results = {0};
  HD_EACH (kernel, v->lowered.kernels) {
    hd_check_result result = hd_judge_kernel(cx, v, kernel);
    HD_EACH (value, kernel->nodes.items[kernel->nodes.count - 1]->outputs) {
      hd_value *twin = hd_original_of(cx, &v->original, *value);
      result.drift = fmax(result.drift, drift_of(cx, v, twin, hd_map_get(&v->local->given, twin)));
    }
    hd_forget_computed(v->whole);
    HD_PUSH(cx, results, result);
    if (v->settings.progress)
      v->settings.progress(v->settings.progress_state, "checking kernels", results.count,
                           v->lowered.kernels.count);
  }
  return results;
}

// Captured values cannot be written over, so only the second run has the kernels that do that.
static bool may_update_in_place(hd_context *cx, const hd_graph *graph, const hd_plan *shipped) {
  for (uint32_t at = 0; shipped && at < shipped->state_count; at++)
    if (shipped->states[at].update == HD_STATE_OVERWRITES) return true;
  HD_EACH (node, graph->nodes)
    for (int i = 0; i < (*node)->outputs.count; i++)
      if (hd_replaceable_input(cx, *node, i)) return true;
  return false;
}

// The report would be about other code than the user's, were the two not the same. On an OpenCL GPU their
// parameters differ, since captured tensors have buffers of their own and so share no bases.
static void check_same_code(hd_context *cx, const hd_target *target, const hd_program *captured,
                            const hd_program *shipped) {
  int count = hd_program_get_info(captured)->launch_count;
  bool has_bases = target->api == HD_OPENCL && target->is_gpu;
  HD_ASSERT(cx, hd_program_get_info(shipped)->launch_count == count);
  for (int i = 0; i < count; i++) {
    const hd_launch_info *a = hd_program_launch(captured, i), *b = hd_program_launch(shipped, i);
    HD_ASSERT(cx, has_bases ? strcmp(a->rules, b->rules) == 0 : strcmp(a->entry, b->entry) == 0);
  }
}

// A rewrite may put another tensor in an output's place, and then no kernel is compared with the model's own.
static void judge_replacement(hd_context *cx, hd_verifier *v, hd_value *own, hd_value *twin,
                              hd_check_result *result) {
  if (own == twin || own->type != twin->type) return;
  const void *expected = hd_kept_reference_of(cx, v->whole, own);
  hd_difference difference = hd_difference_of(cx, own, expected, hd_kept_reference_of(cx, v->whole, twin),
                                              hd_drift_limit(v, own->type), own->type);
  if (!difference.comparison.differing) return;
  result->verdict = HD_DEPARTS;
  result->layer = hd_layer_of(own->producer);
  result->error = result->drift = difference.error;
  result->details = hd_format(cx, "a rewrite has replaced it by other values: %s",
                              hd_difference_print(cx, own, difference));
}

// The captured run followed no steps, so the outputs have only the reference to be compared with.
static hd_check_results judge_after_steps(hd_context *cx, hd_verifier *v, const hd_buffer *outputs) {
  hd_evaluation *reference = hd_follow_reference(cx, v);
  hd_check_results results = {0};
  HD_EACH (port, v->original.graph->outputs) {
    hd_value *value = port->value;
    hd_difference difference =
        hd_difference_of(cx, value, hd_reference_of(cx, reference, value), outputs[results.count].data,
                         hd_drift_limit(v, value->type), value->type);
    hd_check_result result = {port->name, hd_layer_of(value->producer), .details = ""};
    result.error = result.drift = difference.error;
    if (difference.comparison.differing) {
      result.verdict = HD_DEPARTS;
      result.details = hd_format(cx, "it differs once the branches and loops are followed: %s",
                                 hd_difference_print(cx, value, difference));
    }
    HD_PUSH(cx, results, result);
  }
  return results;
}

hd_check_results hd_judge_outputs(hd_context *cx, hd_verifier *v, hd_program *shipped,
                                  const hd_tensor *inputs) {
  const hd_graph *graph = v->lowered.network->graph;
  if (!may_update_in_place(cx, graph, hd_program_plan(shipped)) && !graph->steps.count &&
      hd_program_is_dynamic(shipped) == hd_program_is_dynamic(v->program))
    check_same_code(cx, &v->settings.target, v->program, shipped);
  hd_buffer *outputs = hd_output_buffers(cx, shipped);
  hd_check(cx, hd_program_run(shipped, inputs, graph->inputs.count, outputs, graph->outputs.count));
  for (int i = 0; hd_program_result(shipped, i); i++) {
    const hd_tensor *result = hd_program_result(shipped, i);
    HD_ASSERT(cx, result->size == hd_value_bytes(v->original.graph->outputs.items[i].value));
    outputs[i] = (hd_buffer){hd_copy(cx, result->data, result->size, 1), result->size};
  }
  if (graph->steps.count) return judge_after_steps(cx, v, outputs);
  hd_check_results results = {0};
  for (int i = 0; i < graph->outputs.count; i++) {
    const hd_port *port = &graph->outputs.items[i];
    hd_value *twin = hd_original_of(cx, &v->original, port->value);
    hd_difference difference =
        hd_difference_of(cx, twin, hd_map_get(&v->local->given, twin), outputs[i].data,
                         hd_kernel_tolerance(twin->type, v->settings.precision), twin->type);
    bool departs = difference.comparison.differing;
    HD_PUSH(cx, results,
            (hd_check_result){.name = port->name,
                              .layer = hd_layer_of(port->value->producer),
                              .verdict = departs ? HD_DEPARTS : HD_AGREES,
                              .error = difference.error,
                              .drift = drift_of(cx, v, twin, outputs[i].data),
                              .details = departs
                                             ? hd_format(cx,
                                                         "it changes once the kernels share memory, so one "
                                                         "may read or write out of its place, or race: %s",
                                                         hd_difference_print(cx, twin, difference))
                                             : ""});
    judge_replacement(cx, v, v->original.graph->outputs.items[i].value, twin, &results.items[i]);
  }
  return results;
}
