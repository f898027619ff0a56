// The image is little-endian, and every reference in it is a span from its start:
//   header | tensor, module and launch records | names, code, arguments, dependencies | weights
#include "runtime/plan.h"

#include "runtime/system.h"

#include <stdlib.h>
#include <string.h>

enum {
  VERSION = 1,
  ITEM_ALIGNMENT = 16,
  PAGE_ALIGNMENT = 1 << 16, // the largest page of any supported system
};
static const char magic[8] = "HDPLAN\r\n";
// Far above any real size, and low enough that sums and products with thread counts cannot overflow.
static const uint64_t max_bytes = (uint64_t)1 << 48;

typedef struct {
  uint64_t offset, count; // bytes, and items
} span;

typedef struct {
  char magic[8];
  uint64_t version, size, arena_bytes;
  hd_target target;
  span inputs, outputs, modules, launches, weights;
} header;

typedef struct {
  span name;
  uint32_t type, rank;
  int64_t dims[HD_MAX_RANK];
} tensor_record;

typedef struct {
  span label, entry, arguments, dependencies;
  uint32_t module, threads;
  uint64_t shared_bytes, scratch_bytes, tasks, operations;
} launch_record;

_Static_assert(sizeof(header) == 440 && sizeof(tensor_record) == 120 && sizeof(launch_record) == 104,
               "a change to the records or to hd_target needs a new VERSION");

uint64_t hd_plan_tensor_bytes(const hd_plan_tensor *tensor) {
  uint64_t bytes;
  int64_t elements = hd_shape_elements(&tensor->shape);
  return __builtin_mul_overflow(elements, hd_dtype_size(tensor->type), &bytes) ? UINT64_MAX : bytes;
}

// ---- Writing. It runs twice: first with no bytes, to measure. ----

typedef struct {
  char *bytes;
  uint64_t size;
} writer;

static span reserve(writer *w, uint64_t count, size_t item_size) {
  span reserved = {hd_round_up(w->size, ITEM_ALIGNMENT), count};
  w->size = reserved.offset + count * item_size;
  return reserved;
}

static void store(writer *w, span array, uint64_t index, const void *item, size_t size) {
  if (w->bytes && size) memcpy(w->bytes + array.offset + index * size, item, size);
}

static span write_array(writer *w, const void *items, uint64_t count, size_t item_size) {
  span array = reserve(w, count, item_size);
  store(w, array, 0, items, count * item_size);
  return array;
}

static span write_text(writer *w, const char *text) {
  return write_array(w, text ? text : "", text ? strlen(text) + 1 : 1, 1);
}

static span write_tensors(writer *w, const hd_plan_tensor *tensors, uint32_t count) {
  span array = reserve(w, count, sizeof(tensor_record));
  for (uint32_t at = 0; at < count; at++) {
    const hd_plan_tensor *tensor = &tensors[at];
    tensor_record record = {write_text(w, tensor->name), tensor->type, (uint32_t)tensor->shape.rank, {0}};
    for (int axis = 0; axis < tensor->shape.rank; axis++) record.dims[axis] = tensor->shape.dims[axis];
    store(w, array, at, &record, sizeof record);
  }
  return array;
}

static span write_modules(writer *w, const hd_plan *plan) {
  span array = reserve(w, plan->module_count, sizeof(span));
  for (uint32_t at = 0; at < plan->module_count; at++) {
    span code = write_array(w, plan->modules[at].code, plan->modules[at].size, 1);
    store(w, array, at, &code, sizeof code);
  }
  return array;
}

static span write_launches(writer *w, const hd_plan *plan) {
  span array = reserve(w, plan->launch_count, sizeof(launch_record));
  for (uint32_t at = 0; at < plan->launch_count; at++) {
    const hd_plan_launch *launch = &plan->launches[at];
    launch_record record = {.module = launch->module,
                            .threads = launch->threads,
                            .shared_bytes = launch->shared_bytes,
                            .scratch_bytes = launch->scratch_bytes,
                            .tasks = launch->tasks,
                            .operations = launch->operations};
    record.label = write_text(w, launch->label);
    record.entry = write_text(w, launch->entry);
    record.arguments = write_array(w, launch->arguments, launch->argument_count, sizeof(hd_plan_argument));
    record.dependencies = write_array(w, launch->dependencies, launch->dependency_count, sizeof(uint32_t));
    store(w, array, at, &record, sizeof record);
  }
  return array;
}

static header write_plan(writer *w, const hd_plan *plan) {
  header head = {.version = VERSION, .arena_bytes = plan->arena_bytes, .target = plan->target};
  memcpy(head.magic, magic, sizeof magic);
  span start = reserve(w, 1, sizeof head);
  head.inputs = write_tensors(w, plan->inputs, plan->input_count);
  head.outputs = write_tensors(w, plan->outputs, plan->output_count);
  head.modules = write_modules(w, plan);
  head.launches = write_launches(w, plan);
  // Small weights share a page with the rest, so that a tiny plan is a tiny file.
  uint64_t alignment = plan->weight_bytes >= PAGE_ALIGNMENT ? PAGE_ALIGNMENT : HD_PLAN_ALIGNMENT;
  head.weights = (span){hd_round_up(w->size, alignment), plan->weight_bytes};
  head.size = hd_round_up(head.weights.offset + plan->weight_bytes, HD_PLAN_ALIGNMENT);
  store(w, start, 0, &head, sizeof head);
  return head;
}

hd_status hd_plan_image_create(const hd_plan *plan, hd_plan_image *out_image, void **out_weights) {
  if (plan->weight_bytes > max_bytes || plan->arena_bytes > max_bytes)
    return hd_status_make(HD_OUT_OF_MEMORY, "the plan needs more than 256 TiB of memory");
  header head = write_plan(&(writer){0}, plan);
  void *bytes;
  HD_TRY(hd_pages_map(head.size, "the plan and its weights", &bytes));
  write_plan(&(writer){.bytes = bytes}, plan);
  *out_image = (hd_plan_image){bytes, head.size};
  *out_weights = (char *)bytes + head.weights.offset;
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

// NULL unless the whole array lies in the image.
static const void *find_array(const hd_plan_image *image, span array, size_t item_size) {
  if (array.offset % ITEM_ALIGNMENT || array.offset > image->size) return NULL;
  if (array.count > (image->size - array.offset) / item_size) return NULL;
  if (item_size > 1 && array.count > INT32_MAX) return NULL;
  return (const char *)image->bytes + array.offset;
}

static const char *find_text(const hd_plan_image *image, span text) {
  const char *chars = find_array(image, text, 1);
  return chars && text.count && !chars[text.count - 1] ? chars : NULL;
}

static hd_status check_header(const hd_plan_image *image) {
  const header *head = image->bytes;
  if (image->size < sizeof *head || memcmp(head->magic, magic, sizeof magic) != 0)
    return hd_status_make(HD_INVALID, "this is not a Heddle plan");
  if (head->version != VERSION)
    return hd_status_make(HD_UNSUPPORTED,
                          "the plan has format version %llu, and this Heddle reads version %d",
                          (unsigned long long)head->version, VERSION);
  if (head->size != image->size) return damaged("its length is not the one that it records");
  const hd_target *target = &head->target;
  if ((unsigned)target->api > HD_OPENCL || target->arch[sizeof target->arch - 1] ||
      target->features[sizeof target->features - 1])
    return damaged("its target is malformed");
  if (!find_array(image, head->inputs, sizeof(tensor_record)) ||
      !find_array(image, head->outputs, sizeof(tensor_record)) ||
      !find_array(image, head->modules, sizeof(span)) ||
      !find_array(image, head->launches, sizeof(launch_record)))
    return damaged("a table lies outside it");
  if (!find_array(image, head->weights, 1) || head->weights.offset % HD_PLAN_ALIGNMENT)
    return damaged("its weights are misplaced");
  return head->arena_bytes > max_bytes ? damaged("its arena is too large") : NULL;
}

static hd_status read_tensors(const hd_plan_image *image, span array, hd_plan_tensor *tensors) {
  const tensor_record *records = find_array(image, array, sizeof *records);
  for (uint64_t at = 0; at < array.count; at++) {
    const tensor_record *record = &records[at];
    hd_plan_tensor *tensor = &tensors[at];
    tensor->name = find_text(image, record->name);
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

static hd_status read_modules(const hd_plan_image *image, const header *head, hd_plan_module *modules) {
  const span *records = find_array(image, head->modules, sizeof *records);
  for (uint64_t at = 0; at < head->modules.count; at++) {
    const char *code = find_array(image, records[at], 1);
    if (!code) return damaged("a module lies outside it");
    // The drivers read source up to its NUL, and take no length.
    bool is_object = records[at].count >= 4 && memcmp(code, "\177ELF", 4) == 0;
    if ((!is_object || head->target.api == HD_OPENCL) && !find_text(image, records[at]))
      return damaged("a module is neither an object nor text");
    modules[at] = (hd_plan_module){code, records[at].count};
  }
  return NULL;
}

static bool is_in_region(const hd_plan *plan, const hd_plan_argument *argument) {
  uint32_t index = argument->index;
  switch (argument->region) {
  case HD_REGION_INPUT:
    return index < plan->input_count && argument->offset <= hd_plan_tensor_bytes(&plan->inputs[index]);
  case HD_REGION_OUTPUT:
    return index < plan->output_count && argument->offset <= hd_plan_tensor_bytes(&plan->outputs[index]);
  case HD_REGION_ARENA: return argument->offset <= plan->arena_bytes;
  case HD_REGION_WEIGHTS: return argument->offset <= plan->weight_bytes;
  default: return false;
  }
}

static hd_status read_launch(const hd_plan_image *image, const hd_plan *plan, const launch_record *record,
                             uint32_t index, hd_plan_launch *launch) {
  *launch = (hd_plan_launch){.label = find_text(image, record->label),
                             .entry = find_text(image, record->entry),
                             .module = record->module,
                             .threads = record->threads,
                             .shared_bytes = (uint32_t)record->shared_bytes,
                             .scratch_bytes = record->scratch_bytes,
                             .tasks = record->tasks,
                             .operations = record->operations,
                             .argument_count = (uint32_t)record->arguments.count,
                             .dependency_count = (uint32_t)record->dependencies.count,
                             .arguments = find_array(image, record->arguments, sizeof(hd_plan_argument)),
                             .dependencies = find_array(image, record->dependencies, sizeof(uint32_t))};
  if (!launch->label || !launch->entry || !launch->arguments || !launch->dependencies)
    return damaged("a part of a launch lies outside it");
  if (launch->module >= plan->module_count) return damaged("a launch names no module");
  if (!launch->tasks || launch->tasks > max_bytes || launch->scratch_bytes > max_bytes ||
      record->shared_bytes > INT32_MAX || (plan->target.api != HD_CPU && !launch->threads))
    return damaged("a launch has an impossible size");
  for (uint32_t at = 0; at < launch->argument_count; at++)
    if (!is_in_region(plan, &launch->arguments[at])) return damaged("an argument lies outside its buffer");
  for (uint32_t at = 0; at < launch->dependency_count; at++)
    if (launch->dependencies[at] >= index) return damaged("a launch waits for a later one");
  return NULL;
}

// The plan's tables follow it in the same allocation.
static hd_status read_plan(const hd_plan_image *image, const header *head, hd_plan *plan) {
  hd_plan_tensor *inputs = (hd_plan_tensor *)(plan + 1), *outputs = inputs + head->inputs.count;
  hd_plan_module *modules = (hd_plan_module *)(outputs + head->outputs.count);
  hd_plan_launch *launches = (hd_plan_launch *)(modules + head->modules.count);
  *plan = (hd_plan){.target = head->target,
                    .input_count = (uint32_t)head->inputs.count,
                    .output_count = (uint32_t)head->outputs.count,
                    .module_count = (uint32_t)head->modules.count,
                    .launch_count = (uint32_t)head->launches.count,
                    .inputs = inputs,
                    .outputs = outputs,
                    .modules = modules,
                    .launches = launches,
                    .arena_bytes = head->arena_bytes,
                    .weight_bytes = head->weights.count};
  HD_TRY(read_tensors(image, head->inputs, inputs));
  HD_TRY(read_tensors(image, head->outputs, outputs));
  HD_TRY(read_modules(image, head, modules));
  const launch_record *records = find_array(image, head->launches, sizeof *records);
  for (uint32_t at = 0; at < plan->launch_count; at++)
    HD_TRY(read_launch(image, plan, &records[at], at, &launches[at]));
  return NULL;
}

hd_status hd_plan_image_read(const hd_plan_image *image, hd_plan **out_plan, const void **out_weights) {
  HD_TRY(check_header(image));
  const header *head = image->bytes;
  hd_plan *plan = calloc(
      1, sizeof *plan + (head->inputs.count + head->outputs.count) * sizeof(hd_plan_tensor) +
             head->modules.count * sizeof(hd_plan_module) + head->launches.count * sizeof(hd_plan_launch));
  if (!plan) return hd_out_of_memory();
  hd_status status = read_plan(image, head, plan);
  if (status) {
    free(plan);
    return status;
  }
  *out_plan = plan;
  *out_weights = find_array(image, head->weights, 1);
  return NULL;
}
