// The image is little-endian, and every reference in it is a span from its start:
//   header | tensor, module and launch records | names, code, arguments, dependencies | buffers
//
// Bundles hold these images, and later releases must read them. So fields are only ever added, at the end of
// hd_target and of launch_record. The header has the sizes of both, and what an image lacks reads as zero.
// Version 2 added maps, 3 bases, 4 faults and buffers, and 5 sizes that vary, steps and state.
#include "runtime/plan.h"

#include "runtime/flow.h"
#include "runtime/plan_upgrade.h"
#include "runtime/span.h"
#include "runtime/system.h"

#include <stdlib.h>
#include <string.h>

enum { FIRST_VERSION = 1, VERSION = 5 };
static const char magic[8] = "HDPLAN\r\n";
// Far above any real size, and low enough that sums and products with thread counts cannot overflow.
static const uint64_t max_bytes = (uint64_t)1 << 48;

typedef struct {
  char magic[8];
  uint64_t version, size, arena_bytes;
  uint64_t launch_bytes; // of one record
  hd_span target;        // counts bytes
  hd_span inputs, outputs, modules, launches;
  hd_span old_weights;     // before version 4: the bytes of all the weights, which were one region
  hd_span faults, buffers; // from version 4. Earlier headers end before these,
  hd_span formulas, sizes, conditions; // and those of version 4 before these.
  hd_span port_formulas; // HD_MAX_RANK for each input and then each output, or none if there are no formulas
  hd_span steps;
  hd_span states;
} header;

typedef struct {
  hd_span name;
  uint32_t type, rank;
  int64_t dims[HD_MAX_RANK];
} tensor_record;

typedef struct {
  hd_span label, entry, arguments, dependencies;
  uint32_t module, threads;
  uint64_t shared_bytes, scratch_bytes, tasks, operations, bytes;
  hd_span rules, layer, maps;
  uint64_t uses_tensor_cores;
  hd_span bases;
  uint64_t live_tasks, typical_operations, live_operations, live_bytes;
} launch_record;

typedef struct {
  hd_span message;
  uint64_t formula;
} condition_record;

_Static_assert(offsetof(header, faults) == 136 && sizeof(tensor_record) == 120 && HD_OLD_MAP_BYTES == 176 &&
                   sizeof(hd_plan_map) == 216 && sizeof(hd_plan_formula) == 24 &&
                   sizeof(hd_plan_state) == 116 && offsetof(launch_record, operations) == 96 &&
                   offsetof(hd_target, l2_bytes) == 320,
               "bundles that exist have their fields at these places");

uint64_t hd_plan_tensor_bytes(const hd_plan_tensor *tensor) {
  uint64_t bytes;
  int64_t elements = hd_shape_elements(&tensor->shape);
  return __builtin_mul_overflow(elements, hd_dtype_size(tensor->type), &bytes) ? UINT64_MAX : bytes;
}

bool hd_plan_is_state(const hd_plan *plan, uint32_t port) {
  for (uint32_t at = 0; at < plan->state_count; at++)
    if (plan->states[at].input == port || plan->input_count + plan->states[at].output == port) return true;
  return false;
}

uint64_t hd_plan_port_bytes(const hd_plan *plan, uint32_t port) {
  return hd_plan_is_state(plan, port) ? 0 : hd_plan_tensor_bytes(hd_plan_port(plan, port));
}

uint64_t hd_plan_buffer_room(const hd_plan_buffer *buffer) {
  return hd_round_up(buffer->size ? buffer->size : 1, HD_PLAN_ALIGNMENT);
}

uint64_t hd_plan_weight_bytes(const hd_plan *plan) {
  uint64_t bytes = 0;
  for (uint32_t at = 0; at < plan->buffer_count; at++) bytes += hd_plan_buffer_room(&plan->buffers[at]);
  return bytes;
}

bool hd_is_assumption(const char *message) {
  return strstr(message, HD_ASSUMES_ROOM) == message || strstr(message, HD_ASSUMES_SIZES) == message;
}

hd_status hd_fault_status(const char *message, int64_t word) {
  if (hd_is_assumption(message)) return hd_status_make(HD_UNSUPPORTED, "%s", message);
  return hd_status_make(HD_INVALID, "%s, but one is %lld", message, (long long)(word - (word > 0)));
}

// ---- Writing ----

static hd_span write_tensors(hd_span_writer *w, const hd_plan_tensor *tensors, uint32_t count) {
  hd_span array = hd_span_reserve(w, count, sizeof(tensor_record));
  for (uint32_t at = 0; at < count; at++) {
    const hd_plan_tensor *tensor = &tensors[at];
    tensor_record record = {
        hd_span_write_text(w, tensor->name), tensor->type, (uint32_t)tensor->shape.rank, {0}};
    for (int axis = 0; axis < tensor->shape.rank; axis++) record.dims[axis] = tensor->shape.dims[axis];
    hd_span_store(w, array, at, &record, sizeof record);
  }
  return array;
}

static hd_span write_modules(hd_span_writer *w, const hd_plan *plan) {
  hd_span array = hd_span_reserve(w, plan->module_count, sizeof(hd_span));
  for (uint32_t at = 0; at < plan->module_count; at++) {
    hd_span code = hd_span_write(w, plan->modules[at].code, plan->modules[at].size, 1);
    hd_span_store(w, array, at, &code, sizeof code);
  }
  return array;
}

static hd_span write_launches(hd_span_writer *w, const hd_plan *plan) {
  hd_span array = hd_span_reserve(w, plan->launch_count, sizeof(launch_record));
  for (uint32_t at = 0; at < plan->launch_count; at++) {
    const hd_plan_launch *launch = &plan->launches[at];
    launch_record record = {.module = launch->module,
                            .threads = launch->threads,
                            .shared_bytes = launch->shared_bytes,
                            .scratch_bytes = launch->scratch_bytes,
                            .tasks = launch->tasks,
                            .operations = launch->operations,
                            .bytes = launch->bytes,
                            .live_tasks = launch->live_tasks,
                            .typical_operations = launch->typical_operations,
                            .live_operations = launch->live_operations,
                            .live_bytes = launch->live_bytes,
                            .uses_tensor_cores = launch->uses_tensor_cores};
    record.label = hd_span_write_text(w, launch->label);
    record.entry = hd_span_write_text(w, launch->entry);
    record.layer = hd_span_write_text(w, launch->layer);
    record.rules = hd_span_write_text(w, launch->rules);
    record.arguments = hd_span_write(w, launch->arguments, launch->argument_count, sizeof(hd_plan_argument));
    record.dependencies = hd_span_write(w, launch->dependencies, launch->dependency_count, sizeof(uint32_t));
    if (launch->map_count)
      record.maps = hd_span_write(w, launch->maps, launch->map_count, sizeof(hd_plan_map));
    if (launch->bases)
      record.bases = hd_span_write(w, launch->bases, launch->argument_count, sizeof(uint32_t));
    hd_span_store(w, array, at, &record, sizeof record);
  }
  return array;
}

static hd_span write_faults(hd_span_writer *w, const hd_plan *plan) {
  hd_span array = hd_span_reserve(w, plan->fault_count, sizeof(hd_span));
  for (uint32_t at = 0; at < plan->fault_count; at++) {
    hd_span message = hd_span_write_text(w, plan->fault_messages[at]);
    hd_span_store(w, array, at, &message, sizeof message);
  }
  return array;
}

static hd_span write_formulas(hd_span_writer *w, const hd_plan *plan) {
  hd_span array = hd_span_reserve(w, plan->formula_count, sizeof(hd_plan_formula));
  for (uint32_t at = 0; at < plan->formula_count; at++) {
    const hd_plan_formula *it = &plan->formulas[at];
    const struct {
      uint32_t kind, a, b, padding;
      int64_t value;
    } record = {it->kind, it->a, it->b, 0, it->value};
    hd_span_store(w, array, at, &record, sizeof record);
  }
  return array;
}

static hd_span write_conditions(hd_span_writer *w, const hd_plan *plan) {
  hd_span array = hd_span_reserve(w, plan->condition_count, sizeof(condition_record));
  for (uint32_t at = 0; at < plan->condition_count; at++) {
    condition_record record = {hd_span_write_text(w, plan->conditions[at].message),
                               plan->conditions[at].formula};
    hd_span_store(w, array, at, &record, sizeof record);
  }
  return array;
}

static hd_span write_port_formulas(hd_span_writer *w, const hd_plan *plan) {
  uint32_t count = plan->formula_count ? plan->input_count + plan->output_count : 0;
  hd_span array = hd_span_reserve(w, count, sizeof plan->inputs->formulas);
  for (uint32_t at = 0; at < count; at++)
    hd_span_store(w, array, at, hd_plan_port(plan, at)->formulas, sizeof plan->inputs->formulas);
  return array;
}

static header write_plan(hd_span_writer *w, const hd_plan *plan) {
  header head = {.version = VERSION, .arena_bytes = plan->arena_bytes, .launch_bytes = sizeof(launch_record)};
  memcpy(head.magic, magic, sizeof magic);
  hd_span start = hd_span_reserve(w, 1, sizeof head);
  head.target = hd_span_write(w, &plan->target, sizeof plan->target, 1);
  head.inputs = write_tensors(w, plan->inputs, plan->input_count);
  head.outputs = write_tensors(w, plan->outputs, plan->output_count);
  head.modules = write_modules(w, plan);
  head.launches = write_launches(w, plan);
  head.faults = write_faults(w, plan);
  head.buffers = hd_span_write(w, plan->buffers, plan->buffer_count, sizeof *plan->buffers);
  head.formulas = write_formulas(w, plan);
  head.sizes = hd_span_write(w, plan->sizes, plan->size_count, sizeof *plan->sizes);
  head.conditions = write_conditions(w, plan);
  head.port_formulas = write_port_formulas(w, plan);
  head.steps = hd_span_write(w, plan->steps, plan->step_count, sizeof *plan->steps);
  head.states = hd_span_write(w, plan->states, plan->state_count, sizeof *plan->states);
  head.size = hd_round_up(w->size, HD_PLAN_ALIGNMENT);
  hd_span_store(w, start, 0, &head, sizeof head);
  return head;
}

hd_status hd_plan_image_create(const hd_plan *plan, hd_plan_image *out_image) {
  if (hd_plan_weight_bytes(plan) > max_bytes || plan->arena_bytes > max_bytes)
    return hd_status_make(HD_OUT_OF_MEMORY, "the plan needs more than 256 TiB of memory");
  header head = write_plan(&(hd_span_writer){0}, plan);
  void *bytes;
  HD_TRY(hd_pages_map(head.size, "the plan", &bytes));
  write_plan(&(hd_span_writer){.bytes = bytes}, plan);
  *out_image = (hd_plan_image){bytes, head.size};
  return NULL;
}

void hd_plan_image_destroy(hd_plan_image *image) {
  hd_pages_unmap(image->bytes, image->size);
  *image = (hd_plan_image){0};
}

// ---- Reading ----

static hd_status damaged(const char *part) {
  return hd_status_make(HD_INVALID, "the plan is damaged: %s", part);
}

static hd_status read_header(const hd_plan_image *image, header *head) {
  if (image->size < sizeof *head || memcmp(image->bytes, magic, sizeof magic) != 0)
    return hd_status_make(HD_INVALID, "this is not a Heddle plan");
  memcpy(head, image->bytes, sizeof *head);
  if (head->version < 4) head->faults = head->buffers = (hd_span){0};
  if (head->version < 5)
    head->formulas = head->sizes = head->conditions = head->port_formulas = head->steps = head->states =
        (hd_span){0};
  if (head->version < FIRST_VERSION || head->version > VERSION)
    return hd_status_make(HD_UNSUPPORTED,
                          "the plan has format version %llu, and this Heddle reads versions up to %d",
                          (unsigned long long)head->version, VERSION);
  if (head->size != image->size) return damaged("its length is not the one that it records");
  if (head->launch_bytes <= offsetof(launch_record, operations) || !hd_span_find(image, head->target, 1) ||
      !hd_span_find(image, head->inputs, sizeof(tensor_record)) ||
      !hd_span_find(image, head->outputs, sizeof(tensor_record)) ||
      !hd_span_find(image, head->modules, sizeof(hd_span)) ||
      !hd_span_find(image, head->faults, sizeof(hd_span)) ||
      !hd_span_find(image, head->buffers, sizeof(hd_plan_buffer)) ||
      !hd_span_find(image, head->formulas, sizeof(hd_plan_formula)) ||
      !hd_span_find(image, head->sizes, sizeof(hd_plan_size)) ||
      !hd_span_find(image, head->conditions, sizeof(condition_record)) ||
      !hd_span_find(image, head->port_formulas, sizeof(uint32_t[HD_MAX_RANK])) ||
      !hd_span_find(image, head->steps, sizeof(hd_plan_step)) ||
      !hd_span_find(image, head->states, sizeof(hd_plan_state)) ||
      !hd_span_find(image, head->launches, head->launch_bytes))
    return damaged("a table lies outside it");
  if (head->old_weights.offset || head->old_weights.count > max_bytes)
    return damaged("its weights are misplaced");
  return head->arena_bytes > max_bytes ? damaged("its arena is too large") : NULL;
}

static hd_status read_tensors(const hd_plan_image *image, hd_span array, hd_plan_tensor *tensors) {
  const tensor_record *records = hd_span_find(image, array, sizeof *records);
  for (uint64_t at = 0; at < array.count; at++) {
    const tensor_record *record = &records[at];
    hd_plan_tensor *tensor = &tensors[at];
    tensor->name = hd_span_find_text(image, record->name);
    if (!tensor->name || record->type >= HD_DTYPE_COUNT || record->rank > HD_MAX_RANK)
      return damaged("a tensor is malformed");
    tensor->type = (hd_dtype)record->type;
    tensor->shape.rank = (int32_t)record->rank;
    for (uint32_t axis = 0; axis < record->rank; axis++) {
      if (record->dims[axis] < 0) return damaged("a tensor has a negative extent");
      tensor->shape.dims[axis] = record->dims[axis];
    }
    if (hd_plan_tensor_bytes(tensor) > max_bytes) return damaged("a tensor is too large");
  }
  return NULL;
}

static hd_status read_target(const hd_plan_image *image, hd_span stored, hd_target *target) {
  memcpy(target, hd_span_find(image, stored, 1),
         stored.count < sizeof *target ? stored.count : sizeof *target);
  if ((unsigned)target->api > HD_OPENCL || target->arch[sizeof target->arch - 1] ||
      target->features[sizeof target->features - 1])
    return damaged("its target is malformed");
  return NULL;
}

static hd_status read_modules(const hd_plan_image *image, const header *head, hd_api api,
                              hd_plan_module *modules) {
  const hd_span *records = hd_span_find(image, head->modules, sizeof *records);
  for (uint64_t at = 0; at < head->modules.count; at++) {
    const char *code = hd_span_find(image, records[at], 1);
    if (!code || !records[at].count) return damaged("a module lies outside it");
    // The drivers read source up to its NUL, and take no length.
    bool is_object = records[at].count >= 4 && memcmp(code, "\177ELF", 4) == 0;
    if ((!is_object || api == HD_OPENCL) && !hd_span_find_text(image, records[at]))
      return damaged("a module is neither an object nor text");
    modules[at] = (hd_plan_module){code, records[at].count};
  }
  return NULL;
}

static hd_status read_faults(const hd_plan_image *image, hd_span array, const char **messages) {
  const hd_span *records = hd_span_find(image, array, sizeof *records);
  for (uint64_t at = 0; at < array.count; at++) {
    messages[at] = hd_span_find_text(image, records[at]);
    if (!messages[at]) return damaged("a message lies outside it");
  }
  return NULL;
}

static hd_status read_conditions(const hd_plan_image *image, const header *head,
                                 hd_plan_condition *conditions) {
  const condition_record *records = hd_span_find(image, head->conditions, sizeof *records);
  for (uint64_t at = 0; at < head->conditions.count; at++) {
    conditions[at] =
        (hd_plan_condition){(uint32_t)records[at].formula, hd_span_find_text(image, records[at].message)};
    if (!conditions[at].message || !records[at].formula || records[at].formula > head->formulas.count)
      return damaged("a condition is malformed");
  }
  return NULL;
}

// `ports` has the inputs, and then the outputs.
static hd_status read_port_formulas(const hd_plan_image *image, const header *head, hd_plan_tensor *ports) {
  const uint32_t *formulas = hd_span_find(image, head->port_formulas, sizeof ports->formulas);
  if (head->port_formulas.count > head->inputs.count + head->outputs.count)
    return damaged("it has formulas for too many tensors");
  for (uint64_t at = 0; at < head->port_formulas.count; at++) {
    for (int axis = 0; axis < ports[at].shape.rank; axis++) {
      ports[at].formulas[axis] = formulas[at * HD_MAX_RANK + (uint64_t)axis];
      if (ports[at].formulas[axis] > head->formulas.count) return damaged("a tensor names no formula");
    }
  }
  return NULL;
}

static bool is_formula(const hd_plan *plan, const hd_plan_formula *it, uint32_t number) {
  if (it->kind > HD_FORMULA_REAL_LESS || it->a >= number || it->b >= number) return false;
  if (it->kind == HD_FORMULA_SIZE)
    return (uint64_t)it->value < plan->size_count &&
           (plan->sizes[it->value].input != HD_SIZE_IS_COMPUTED || plan->sizes[it->value].axis < number);
  return it->kind == HD_FORMULA_CONSTANT || (it->a && it->b);
}

static bool is_size(const hd_plan *plan, const hd_plan_size *it) {
  if (it->least < 0 || it->least > it->most || it->most > INT32_MAX) return false;
  if (it->input == HD_SIZE_IS_COMPUTED) return it->axis && it->axis <= plan->formula_count;
  if (it->input >= plan->input_count) return it->input == HD_SIZE_IS_COUNTED;
  const hd_plan_tensor *input = &plan->inputs[it->input];
  return it->axis < (uint32_t)input->shape.rank && it->most <= input->shape.dims[it->axis];
}

static hd_status check_sizes(const hd_plan *plan) {
  for (uint32_t at = 0; at < plan->formula_count; at++)
    if (!is_formula(plan, &plan->formulas[at], at + 1)) return damaged("a formula is malformed");
  for (uint32_t at = 0; at < plan->size_count; at++)
    if (!is_size(plan, &plan->sizes[at])) return damaged("a size is malformed");
  return NULL;
}

static bool is_map(const hd_plan *plan, const hd_plan_launch *launch, const hd_plan_map *map) {
  for (int axis = 0; axis < HD_MAP_RANK; axis++)
    if (map->live_extents[axis] > plan->formula_count || map->live_strides[axis] > plan->formula_count)
      return false;
  return map->argument < launch->argument_count && map->rank <= HD_MAP_RANK && plan->target.api == HD_CUDA;
}

static bool is_valid_state(const hd_plan *plan, const hd_plan_state *state) {
  if (state->input >= plan->input_count || state->output >= plan->output_count) return false;
  const hd_plan_tensor *input = &plan->inputs[state->input];
  for (const hd_port_axis *like = state->like; like < state->like + HD_MAX_RANK; like++)
    if (like->input >= (int32_t)plan->input_count || like->axis < 0) return false;
  bool is_narrowed = input->type == HD_F32 && (state->stored_type == HD_F16 || state->stored_type == HD_BF16);
  return state->axis < input->shape.rank && state->update <= HD_STATE_OVERWRITES &&
         (is_narrowed || state->stored_type == input->type);
}

static bool is_in_region(const hd_plan *plan, const hd_plan_argument *argument) {
  uint32_t index = argument->index;
  switch (argument->region) {
  case HD_REGION_INPUT:
    return index < plan->input_count && argument->offset <= hd_plan_tensor_bytes(&plan->inputs[index]);
  case HD_REGION_OUTPUT:
    return index < plan->output_count && argument->offset <= hd_plan_tensor_bytes(&plan->outputs[index]);
  case HD_REGION_ARENA: return argument->offset <= plan->arena_bytes;
  case HD_REGION_WEIGHTS:
  case HD_REGION_VARIABLE:
    return index < plan->buffer_count && argument->offset <= plan->buffers[index].size &&
           (argument->region == HD_REGION_WEIGHTS) == (plan->buffers[index].kind == HD_BUFFER_CONSTANT);
  case HD_REGION_FAULTS: return !index && argument->offset / sizeof(int64_t) < plan->fault_count;
  case HD_REGION_SIZES:
    return (!index || (index == HD_SIZE_BY_VALUE && plan->target.api == HD_CUDA)) &&
           argument->offset % sizeof(int32_t) == 0 && argument->offset / sizeof(int32_t) < plan->size_count;
  default: return false;
  }
}

static hd_status read_bases(const hd_plan_image *image, hd_api api, hd_span stored, hd_plan_launch *launch) {
  if (!stored.count) return NULL;
  launch->bases = hd_span_find(image, stored, sizeof *launch->bases);
  if (!launch->bases || stored.count != launch->argument_count || api != HD_OPENCL)
    return damaged("a launch's bases are malformed");
  return NULL;
}

static bool may_share_base(const hd_plan_launch *launch, uint32_t at) {
  uint32_t base = launch->bases[at];
  if (base > at || launch->bases[base] != base) return false;
  const hd_plan_argument *a = &launch->arguments[base], *b = &launch->arguments[at];
  return a->region == b->region && (a->index == b->index || a->region == HD_REGION_WEIGHTS);
}

static hd_status check_arguments(const hd_plan *plan) {
  for (const hd_plan_buffer *it = plan->buffers; it < plan->buffers + plan->buffer_count; it++)
    if (it->size > max_bytes || it->kind > HD_BUFFER_PARAMETER) return damaged("a buffer is malformed");
  for (const hd_plan_launch *launch = plan->launches; launch < plan->launches + plan->launch_count;
       launch++) {
    for (uint32_t at = 0; at < launch->argument_count; at++) {
      if (!is_in_region(plan, &launch->arguments[at])) return damaged("an argument lies outside its buffer");
      if (launch->bases && !may_share_base(launch, at))
        return damaged("an argument lies outside its base's buffer");
    }
    for (uint32_t at = 0; at < launch->map_count; at++)
      if (!is_map(plan, launch, &launch->maps[at])) return damaged("a map is malformed");
  }
  return NULL;
}

static hd_status read_launch(const hd_plan_image *image, const hd_plan *plan, const launch_record *record,
                             uint32_t index, size_t map_bytes, hd_plan_launch *launch) {
  *launch = (hd_plan_launch){.label = hd_span_find_text(image, record->label),
                             .entry = hd_span_find_text(image, record->entry),
                             .module = record->module,
                             .threads = record->threads,
                             .shared_bytes = (uint32_t)record->shared_bytes,
                             .scratch_bytes = record->scratch_bytes,
                             .tasks = record->tasks,
                             .operations = record->operations,
                             .bytes = record->bytes,
                             .uses_tensor_cores = record->uses_tensor_cores,
                             .layer = hd_span_find_text(image, record->layer),
                             .rules = hd_span_find_text(image, record->rules),
                             .argument_count = (uint32_t)record->arguments.count,
                             .dependency_count = (uint32_t)record->dependencies.count,
                             .arguments = hd_span_find(image, record->arguments, sizeof(hd_plan_argument)),
                             .dependencies = hd_span_find(image, record->dependencies, sizeof(uint32_t)),
                             .map_count = (uint32_t)record->maps.count,
                             .maps = hd_span_find(image, record->maps, map_bytes),
                             .live_tasks = (uint32_t)record->live_tasks,
                             .typical_operations = record->typical_operations,
                             .live_operations = (uint32_t)record->live_operations,
                             .live_bytes = (uint32_t)record->live_bytes};
  if (!launch->label || !launch->entry || !launch->layer || !launch->rules || !launch->arguments ||
      !launch->dependencies || !launch->maps)
    return damaged("a part of a launch lies outside it");
  if (launch->module >= plan->module_count) return damaged("a launch names no module");
  if (!launch->tasks || launch->tasks > max_bytes || launch->scratch_bytes > max_bytes ||
      record->shared_bytes > INT32_MAX || (plan->target.api != HD_CPU && !launch->threads))
    return damaged("a launch has an impossible size");
  if (record->live_tasks > plan->formula_count || record->live_operations > plan->formula_count ||
      record->live_bytes > plan->formula_count)
    return damaged("a launch names no formula");
  for (uint32_t at = 0; at < launch->dependency_count; at++)
    if (launch->dependencies[at] >= index) return damaged("a launch waits for a later one");
  return read_bases(image, plan->target.api, record->bases, launch);
}

// The plan's tables follow it in the same allocation.
static hd_status read_plan(const hd_plan_image *image, const header *head, hd_plan *plan) {
  hd_plan_tensor *inputs = (hd_plan_tensor *)(plan + 1), *outputs = inputs + head->inputs.count;
  hd_plan_module *modules = (hd_plan_module *)(outputs + head->outputs.count);
  hd_plan_launch *launches = (hd_plan_launch *)(modules + head->modules.count);
  hd_plan_condition *conditions = (hd_plan_condition *)(launches + head->launches.count);
  const char **messages = (const char **)(conditions + head->conditions.count);
  *plan = (hd_plan){.input_count = (uint32_t)head->inputs.count,
                    .output_count = (uint32_t)head->outputs.count,
                    .module_count = (uint32_t)head->modules.count,
                    .launch_count = (uint32_t)head->launches.count,
                    .inputs = inputs,
                    .outputs = outputs,
                    .modules = modules,
                    .launches = launches,
                    .arena_bytes = head->arena_bytes,
                    .buffer_count = (uint32_t)head->buffers.count,
                    .buffers = hd_span_find(image, head->buffers, sizeof(hd_plan_buffer)),
                    .fault_count = (uint32_t)head->faults.count,
                    .fault_messages = messages,
                    .step_count = (uint32_t)head->steps.count,
                    .steps = hd_span_find(image, head->steps, sizeof(hd_plan_step)),
                    .formula_count = (uint32_t)head->formulas.count,
                    .size_count = (uint32_t)head->sizes.count,
                    .condition_count = (uint32_t)head->conditions.count,
                    .formulas = hd_span_find(image, head->formulas, sizeof(hd_plan_formula)),
                    .sizes = hd_span_find(image, head->sizes, sizeof(hd_plan_size)),
                    .state_count = (uint32_t)head->states.count,
                    .states = hd_span_find(image, head->states, sizeof(hd_plan_state)),
                    .conditions = conditions};
  HD_TRY(read_conditions(image, head, conditions));
  HD_TRY(read_faults(image, head->faults, messages));
  HD_TRY(read_target(image, head->target, &plan->target));
  HD_TRY(read_tensors(image, head->inputs, inputs));
  HD_TRY(read_tensors(image, head->outputs, outputs));
  HD_TRY(read_port_formulas(image, head, inputs));
  HD_TRY(check_sizes(plan));
  for (uint32_t at = 0; at < plan->state_count; at++)
    if (!is_valid_state(plan, &plan->states[at])) return damaged("a state is malformed");
  HD_TRY(read_modules(image, head, plan->target.api, modules));
  const char *records = hd_span_find(image, head->launches, head->launch_bytes);
  size_t map_bytes = head->version < 5 ? HD_OLD_MAP_BYTES : sizeof(hd_plan_map);
  for (uint32_t at = 0; at < plan->launch_count; at++) {
    launch_record record = {0};
    memcpy(&record, records + at * head->launch_bytes,
           head->launch_bytes < sizeof record ? head->launch_bytes : sizeof record);
    HD_TRY(read_launch(image, plan, &record, at, map_bytes, &launches[at]));
  }
  return NULL;
}

static size_t bytes_of_tables(const header *head) {
  return sizeof(hd_plan) + (head->inputs.count + head->outputs.count) * sizeof(hd_plan_tensor) +
         head->modules.count * sizeof(hd_plan_module) + head->launches.count * sizeof(hd_plan_launch) +
         head->conditions.count * sizeof(hd_plan_condition) + head->faults.count * sizeof(char *);
}

hd_status hd_plan_image_read(const hd_plan_image *image, hd_plan **out_plan) {
  header head = {0};
  HD_TRY(read_header(image, &head));
  hd_plan *plan = calloc(1, bytes_of_tables(&head));
  if (!plan) return hd_out_of_memory();
  hd_status status = read_plan(image, &head, plan);
  if (!status && head.version < VERSION)
    status = hd_plan_upgrade(&plan, head.version, head.old_weights.count);
  if (!status) status = check_arguments(plan);
  if (!status && !hd_flow_is_valid(plan)) status = damaged("its steps are malformed");
  if (status)
    free(plan);
  else
    *out_plan = plan;
  return status;
}
