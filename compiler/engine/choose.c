#include "compiler/engine/engine.h"

#include <string.h>

#include "compiler/base/text.h"
#include "runtime/cudnn_api.h"

// A record's setting. Like any that ends in ".rule", the tuner tries each of its values early.
#define ENGINE_CHOICE "engine.rule"
#define OWN_KERNEL "\"heddle\""
#define CUDNN_CALL "\"cudnn\""

// Returns NULL, or why the node keeps its generated kernel.
static const char *give_call(hd_context *cx, hd_network *network, const hd_node *node) {
  const hd_schedules *schedules = network->schedules;
  if (schedules->target->api != HD_CUDA) return "cuDNN needs a cuda device";
  if (!schedules->engines) return "an export does not call cuDNN";
  if (!hd_cudnn_has_op(node->op))
    return hd_format(cx, "Heddle does not call cuDNN for %s", hd_op_name(node->op));
  hd_library_call *call = HD_NEW(cx, hd_library_call);
  const char *refusal = hd_cudnn_describe(cx, network, node, call);
  if (!refusal) refusal = hd_probe_call(cx, schedules->engines, &call->call);
  if (!refusal) hd_facts_of_node(network, node)->library_call = call;
  return refusal;
}

static bool is_open(hd_context *cx, hd_network *network, const hd_node *node, const hd_choices *choices) {
  const hd_schedules *schedules = network->schedules;
  if (!choices || !hd_cudnn_has_op(node->op)) return false;
  if (choices->record && hd_settings_find(choices->record->settings, ENGINE_CHOICE)) return true;
  return schedules->engines && schedules->engines->is_tried && schedules->target->api == HD_CUDA &&
         !hd_cudnn_describe(cx, network, node, HD_NEW(cx, hd_library_call));
}

// A rule comes first. Then the caller or the model can keep a layer off cuDNN, and last a record decides.
static void choose_engine(hd_context *cx, hd_network *network, const hd_node *node) {
  const hd_schedules *schedules = network->schedules;
  hd_node_facts *facts = hd_facts_of_node(network, node);
  hd_engine for_all = schedules->engines ? schedules->engines->asked : HD_ENGINE_DEFAULT;
  hd_engine ruled = hd_ruled_engine(cx, schedules, node->definition, facts->layer);
  bool has_op = hd_cudnn_has_op(node->op);
  bool is_fixed = ruled || for_all == HD_ENGINE_HEDDLE || node->engine == HD_ENGINE_HEDDLE;
  bool is_asked =
      is_fixed ? ruled == HD_ENGINE_CUDNN
               : (for_all && has_op) || (node->engine && (has_op || (facts->is_anchor && facts->layer)));
  hd_choices *choices = hd_choices_for(schedules->choosing, node->definition);
  if (is_open(cx, network, node, choices)) {
    hd_space_of_values space = {0};
    HD_PUSH(cx, space, is_asked ? CUDNN_CALL : OWN_KERNEL);
    if (!is_fixed) HD_PUSH(cx, space, is_asked ? OWN_KERNEL : CUDNN_CALL);
    const char *answer = hd_decide(cx, schedules->choosing, choices, ENGINE_CHOICE, space);
    if (strcmp(answer, OWN_KERNEL) != 0 && strcmp(answer, CUDNN_CALL) != 0)
      hd_raise(cx, HD_INVALID, ENGINE_CHOICE " is %s, and the engines are " OWN_KERNEL " and " CUDNN_CALL,
               answer);
    if (!is_fixed) is_asked = strcmp(answer, CUDNN_CALL) == 0;
  }
  if (is_asked) facts->engine_refusal = give_call(cx, network, node);
}

void hd_choose_engines(hd_context *cx, hd_network *network) {
  HD_EACH (node, network->graph->nodes) choose_engine(cx, network, *node);
}

typedef struct {
  const hd_node *first;
  int count;
} tally;

const char *hd_engine_notes(hd_context *cx, const hd_network *network) {
  hd_map by_reason = {.by_text = true};
  HD_VECTOR(const char *) reasons = {0};
  HD_EACH (node, network->graph->nodes) {
    const char *reason = hd_facts_of_node(network, *node)->engine_refusal;
    if (!reason) continue;
    if (!hd_map_get(&by_reason, reason)) {
      hd_map_put(cx, &by_reason, reason, HD_COPY(cx, tally, (&(tally){*node, 0}), 1));
      HD_PUSH(cx, reasons, reason);
    }
    ((tally *)hd_map_get(&by_reason, reason))->count++;
  }
  hd_text notes = {.cx = cx};
  HD_EACH (reason, reasons) {
    const tally *t = hd_map_get(&by_reason, *reason);
    hd_text_line(&notes, "%s%s in place of cuDNN: %s", hd_node_subject(cx, t->first),
                 t->count > 1 ? hd_format(cx, " and %d more run generated kernels", t->count - 1)
                              : " runs a generated kernel",
                 *reason);
  }
  return hd_text_string(&notes);
}
