#include "tests/support/networks.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "compiler/driver/kernels.h"
#include "compiler/driver/tuned.h"
#include "compiler/import/layer.h"
#include "compiler/ir/interpret.h"
#include "compiler/ir/scalar.h"
#include "compiler/ir/sizes.h"
#include "runtime/program.h"
#include "runtime/system.h"
#include "tests/support/op_runner.h"
#include "tests/support/simulator.h"

typedef enum {
  TO_RUN,
  TO_FOLD,  // inputs are constants, so that the interpreter computes every result
  TO_LOWER, // tensors have no values
} purpose;

enum { SIZES_TRIED = 6 };

typedef struct {
  hd_graph *graph;
  HD_VECTOR(hd_tensor) inputs;
  hd_values results;
  purpose purpose;
  hd_bindings sizes;
} built;

static hd_bindings ranges_of(hd_context *cx, const test_network *network) {
  return attributes_from_text(cx, network->sizes ? network->sizes : "");
}

static hd_bindings live_sizes(hd_context *cx, const test_network *network) {
  hd_bindings sizes = ranges_of(cx, network);
  *hd_sizes_of(cx) = (hd_sizes){0};
  HD_EACH (size, sizes) {
    hd_constant range = size->value;
    int64_t made = hd_size_create(cx, size->name, range.integers[0], range.integers[1]);
    if (range.count > 2) hd_size_variable_of(cx, hd_size_expr(cx, made))->typical = range.integers[2];
    size->value = hd_constant_integer(cx, made);
  }
  return sizes;
}

// The most, then the least, and then any.
static hd_bindings sizes_for(hd_context *cx, const test_network *network, int attempt) {
  hd_bindings sizes = ranges_of(cx, network);
  uint64_t seed = (uint64_t)attempt;
  HD_EACH (size, sizes) {
    const int64_t *ends = size->value.integers;
    size->value =
        hd_constant_integer(cx, attempt < 2 ? ends[1 - attempt] : random_between(&seed, ends[0], ends[1]));
  }
  return sizes;
}

static hd_value *operand(hd_context *cx, built *b, const char *text) {
  text += strspn(text, " ");
  if (*text == '^') return b->results.items[b->results.count - 1];
  if (*text == '#') return b->results.items[strtol(text + 1, NULL, 10)];
  bool is_constant = strncmp(text, "const ", 6) == 0;
  if (is_constant) text += 6;
  const char *start = strchr(text, '['), *end = strchr(text, ']') + 1;
  hd_constant sizes =
      attributes_with_sizes(cx, hd_format(cx, "shape = %.*s", (int)(end - start), start), &b->sizes)
          .items[0]
          .value;
  hd_shape shape = {.rank = sizes.count}, capacities = shape;
  for (int axis = 0; axis < shape.rank; axis++)
    capacities.dims[axis] = hd_capacity(cx, shape.dims[axis] = sizes.integers[axis]);
  text = hd_format(cx, "%.*s%s%s", (int)(start - text), text, hd_format_list(cx, capacities.dims, shape.rank),
                   end);
  const hd_func *data = (b->purpose == TO_LOWER ? zero_tensor_from_text : tensor_from_text)(cx, text);
  if (is_constant) return hd_value_constant(cx, data->type, &shape, data->data);
  HD_PUSH(cx, b->inputs,
          (hd_tensor){data->type, capacities, data->data, hd_dense_bytes(data->type, &capacities)});
  if (b->purpose == TO_FOLD) return hd_value_constant(cx, data->type, &shape, data->data);
  return hd_graph_input(cx, b->graph, hd_format(cx, "input%d", b->inputs.count), data->type, &shape);
}

static built build_at(hd_context *cx, const test_network *network, purpose purpose, hd_bindings sizes) {
  built b = {hd_graph_create(cx, library_with(cx, network->ops ? network->ops : "")), .purpose = purpose,
             .sizes = sizes};
  for (int i = 0; i < MAX_TEST_LAYERS && network->layers[i].op; i++) {
    const test_layer *layer = &network->layers[i];
    hd_values operands = {0};
    for (const char *text = layer->operands; *text;) {
      int length = (int)strcspn(text, ";");
      HD_PUSH(cx, operands, operand(cx, &b, hd_format(cx, "%.*s", length, text)));
      text += length + (text[length] == ';');
    }
    const char *name = hd_format(cx, "layer%d", i);
    hd_bindings attributes = attributes_with_sizes(cx, layer->attributes ? layer->attributes : "", &sizes);
    hd_values results =
        hd_graph_apply(cx, b.graph, name, layer->op, operands.items, operands.count, &attributes);
    HD_PUSH(cx, b.results, results.items[0]);
    if (layer->is_output || i + 1 == MAX_TEST_LAYERS || !layer[1].op)
      HD_EACH (result, results) hd_graph_output(cx, b.graph, name, *result);
  }
  return b;
}

static built build(hd_context *cx, const test_network *network, purpose purpose) {
  return build_at(cx, network, purpose,
                  purpose == TO_FOLD ? sizes_for(cx, network, 0) : live_sizes(cx, network));
}

static hd_compile_settings settings_for(hd_context *cx, const hd_target *target,
                                        const test_network *network) {
  // Test networks are small, and would otherwise miss the kernels of their precision.
  hd_source schedules[] = {{"test.sched", network->schedule ? network->schedule : ""},
                           {"asked.sched", "schedule conv on cpu, cuda, opencl {\n  precision asked\n}"}};
  return (hd_compile_settings){.target = *target,
                               .precision = network->precision,
                               .schedules = HD_COPY(cx, hd_source, schedules, HD_COUNT(schedules)),
                               .schedule_count = HD_COUNT(schedules),
                               .notes = network->notes,
                               .shares_constants = network->shares_constants,
                               .engines = network->engines};
}

const char *network_loops(hd_context *cx, const hd_target *target, const test_network *network) {
  hd_compile_settings settings = settings_for(cx, target, network);
  return hd_describe_graph(cx, build(cx, network, TO_LOWER).graph, &settings, HD_VIEW_LOOPS, NULL);
}

static void destroy_image(void *image) {
  hd_plan_image_destroy(image);
}

const hd_plan *network_plan(hd_context *cx, const hd_target *target, const test_network *network) {
  hd_compile_settings settings = settings_for(cx, target, network);
  hd_plan_image *image = HD_NEW(cx, hd_plan_image);
  *image = hd_compile_graph(cx, build(cx, network, false).graph, &settings).image;
  hd_defer(cx, destroy_image, image);
  hd_plan *plan;
  hd_check(cx, hd_plan_image_read(image, &plan));
  hd_defer(cx, free, plan);
  return plan;
}

static double element(hd_dtype type, const void *data, int64_t at) {
  return hd_scalar_cast(HD_F64, type, hd_scalar_read(type, data, at)).real;
}

static void compare(hd_context *cx, const hd_port *reference, const void *got, hd_precision precision) {
  hd_dtype type = reference->value->type;
  const void *want = hd_value_data(cx, reference->value);
  int64_t count = hd_shape_elements(&reference->value->shape);
  double largest = 1e-3, tolerance = type == HD_BF16                                    ? 0x1p-7
                                     : type == HD_F16 || precision == HD_PRECISION_TF32 ? 0x1p-10
                                     : hd_is_float(type)                                ? 2e-5
                                                                                        : 0;
  for (int64_t at = 0; at < count; at++)
    if (isfinite(element(type, want, at))) largest = fmax(largest, fabs(element(type, want, at)));
  for (int64_t at = 0; at < count; at++) {
    double a = element(type, got, at), b = element(type, want, at);
    if (a != b && !(fabs(a - b) <= tolerance * largest))
      hd_raise(cx, HD_INTERNAL, "element %lld of %s is %g, and should be %g", (long long)at, reference->name,
               a, b);
  }
}

const char *check_rewritten(hd_context *cx, const hd_target *target, const test_network *network) {
  built b = build_at(cx, network, TO_RUN, sizes_for(cx, network, 0));
  hd_compile_settings settings = settings_for(cx, target, network);
  hd_prepare_graph(cx, b.graph, &settings);
  hd_map known = {0}; // a constant for each value
  for (int i = 0; i < b.inputs.count; i++) {
    const hd_tensor *input = &b.inputs.items[i];
    hd_map_put(cx, &known, b.graph->inputs.items[i].value,
               hd_value_constant(cx, input->type, &input->shape, input->data));
  }
  hd_text ops = {.cx = cx};
  HD_EACH (each, b.graph->nodes) {
    const hd_node *node = *each;
    hd_values operands = {0};
    HD_EACH (input, node->inputs)
      HD_PUSH(cx, operands, (*input)->is_constant ? *input : hd_map_get(&known, *input));
    hd_values results =
        hd_graph_apply_op(cx, b.graph, NULL, node->op, operands.items, operands.count, &node->attributes);
    for (int i = 0; i < results.count; i++) hd_map_put(cx, &known, node->outputs.items[i], results.items[i]);
    hd_text_add(&ops, "%s%s", ops.length ? " " : "", hd_op_name(node->op));
  }
  const hd_graph *folded = build(cx, network, TO_FOLD).graph;
  for (int i = 0; i < folded->outputs.count; i++) {
    hd_value *output = b.graph->outputs.items[i].value;
    compare(cx, &folded->outputs.items[i],
            hd_value_data(cx, output->is_constant ? output : hd_map_get(&known, output)), HD_PRECISION_F32);
  }
  return hd_text_string(&ops);
}

typedef struct {
  void *start;
  size_t size;
} mapping;

static void unmap(void *pages) {
  hd_pages_unmap(((mapping *)pages)->start, ((mapping *)pages)->size);
}

// Memory that ends where an inaccessible page begins: a copy of `data`, or else all ones.
static void *fenced(hd_context *cx, const void *data, size_t size) {
  size_t page = (size_t)sysconf(_SC_PAGESIZE), room = (size + page - 1) / page * page;
  mapping *pages = HD_NEW(cx, mapping);
  hd_check(cx, hd_pages_map(pages->size = room + page, "a test's tensor", &pages->start));
  hd_defer(cx, unmap, pages);
  char *end = (char *)pages->start + room;
  assert_int_equal(mprotect(end, page, PROT_NONE), 0);
  return data ? memcpy(end - size, data, size) : memset(end - size, 0xFF, size);
}

static void destroy_program(void *program) {
  hd_program_destroy(program);
}

// Runs on the inputs of `folded`; with `poisons`, on NaNs in place of its floats.
static hd_buffer *run_on(hd_context *cx, hd_program *program, const built *folded, bool poisons) {
  hd_tensor *inputs = HD_COPY(cx, hd_tensor, folded->inputs.items, folded->inputs.count);
  for (hd_tensor *input = inputs; input < inputs + folded->inputs.count; input++)
    input->data = fenced(cx, poisons && hd_is_float(input->type) ? NULL : input->data, input->size);
  if (hd_program_plan(program)->size_count) {
    hd_check(cx, hd_program_view(program, inputs, &program));
    hd_defer(cx, destroy_program, program);
  }
  int count = hd_program_output_count(program);
  hd_buffer *outputs = HD_ARRAY(cx, hd_buffer, count);
  for (int i = 0; i < count; i++) {
    const hd_tensor_info *info = hd_program_output(program, i);
    HD_ASSERT(cx, hd_shape_same(&info->shape, &folded->graph->outputs.items[i].value->shape));
    outputs[i] = (hd_buffer){fenced(cx, NULL, info->size), info->size};
  }
  hd_check(cx, hd_program_run(program, inputs, folded->inputs.count, outputs, count));
  return outputs;
}

static void push_sizes(hd_context *cx, const built *b) {
  hd_text text = {.cx = cx};
  HD_EACH (size, b->sizes)
    hd_text_item(&text, hd_format(cx, "%s = %s", size->name, hd_constant_print(cx, size->value)));
  hd_subject_push(cx, text.length ? hd_text_string(&text) : "fixed sizes");
}

int check_network(hd_context *cx, const workbench *bench, const test_network *network) {
  built b = build(cx, network, TO_RUN);
  hd_compile_settings settings = settings_for(cx, &bench->target, network);
  hd_compiled compiled = hd_compile_graph(cx, b.graph, &settings);
  if (!bench->device) {
    values_checked.lacked_device = true;
    hd_plan_image_destroy(&compiled.image);
    return -1;
  }
  hd_program *program = hd_load_in_context(cx, bench->device, compiled);
  built largest = build(cx, network, TO_FOLD);
  // Each run but the first starts from what an earlier one left in the arena.
  for (int attempt = 0; attempt < (network->sizes ? SIZES_TRIED : 2); attempt++) {
    built folded =
        network->sizes && attempt ? build_at(cx, network, TO_FOLD, sizes_for(cx, network, attempt)) : largest;
    push_sizes(cx, &folded);
    if (network->sizes) run_on(cx, program, &largest, true);
    const hd_buffer *outputs = run_on(cx, program, &folded, false);
    for (int i = 0; i < folded.graph->outputs.count; i++)
      compare(cx, &folded.graph->outputs.items[i], outputs[i].data, network->precision);
    hd_subject_pop(cx);
  }
  return hd_program_get_info(program)->launch_count;
}

static void *memory_for(hd_context *cx, const built *b, hd_map *memories, void **outputs,
                        const hd_memory *memory) {
  void *data = hd_map_get(memories, memory);
  if (data) return data;
  size_t size = (size_t)memory->elements * hd_dtype_size(memory->type);
  data = memset(hd_alloc(cx, size, 1), 0xFF, size);
  if (memory->place.region == HD_REGION_INPUT)
    memcpy(data, b->inputs.items[memory->place.index].data, b->inputs.items[memory->place.index].size);
  HD_EACH (size, hd_sizes_of(cx)->variables)
    if (memory->place.region == HD_REGION_SIZES && memory->place.offset == (*size)->number * sizeof(int32_t))
      *(int32_t *)data = (int32_t)hd_bindings_find(&b->sizes, (*size)->var->name)->integers[0];
  if (memory->contents) hd_interpret(cx, memory->contents, data);
  if (memory->place.region == HD_REGION_OUTPUT) outputs[memory->place.index] = data;
  hd_map_put(cx, memories, memory, data);
  return data;
}

static hd_expr given_size(hd_context *cx, hd_expr e, void *sizes) {
  return hd_size_variable_of(cx, e) ? hd_index(cx, hd_bindings_find(sizes, e->name)->integers[0]) : e;
}

// As the runtime encodes them.
static hd_routine with_live_maps(hd_context *cx, const built *b, hd_routine routine) {
  hd_rewriter given = {.rule = given_size, .state = (void *)&b->sizes};
  routine.maps.items = HD_COPY(cx, hd_plan_map, routine.maps.items, routine.maps.count);
  HD_EACH (map, routine.maps) {
    for (uint32_t axis = 0; axis < map->rank; axis++) {
      int64_t extent = hd_rewrite(cx, &given, hd_size_expr(cx, (int64_t)map->extents[axis]))->integer;
      map->extents[axis] = (uint64_t)(extent > 0 ? extent : 1);
      map->strides[axis] =
          (uint64_t)hd_rewrite(cx, &given, hd_size_expr(cx, (int64_t)map->strides[axis]))->integer;
    }
  }
  return routine;
}

static void simulate_at(hd_context *cx, const hd_lowered_graph *lowered, const built *folded,
                        hd_precision precision) {
  void **outputs = HD_ARRAY(cx, void *, folded->graph->outputs.count);
  hd_map memories = {0};
  push_sizes(cx, folded);
  HD_EACH (kernel, lowered->kernels) {
    HD_EACH (launch, kernel->launches) {
      HD_VECTOR(void *) arguments = {0};
      HD_EACH (memory, (*launch)->memories)
        HD_PUSH(cx, arguments, memory_for(cx, folded, &memories, outputs, *memory));
      hd_routine routine = with_live_maps(cx, folded, (*launch)->routine);
      simulate_routine(cx, &routine, arguments.items);
    }
  }
  for (int i = 0; i < folded->graph->outputs.count; i++)
    compare(cx, &folded->graph->outputs.items[i], outputs[i], precision);
  hd_subject_pop(cx);
}

void simulate_network(hd_context *cx, const hd_target *target, const test_network *network) {
  values_checked.was_simulated = true;
  built b = build(cx, network, TO_RUN);
  hd_compile_settings settings = settings_for(cx, target, network);
  hd_lowered_graph lowered =
      hd_lower_graph(cx, b.graph, hd_prepare_graph(cx, b.graph, &settings), &settings, NULL);
  for (int attempt = 0; attempt < (network->sizes ? SIZES_TRIED : 1); attempt++) {
    built folded = build_at(cx, network, TO_FOLD, sizes_for(cx, network, attempt));
    simulate_at(cx, &lowered, &folded, network->precision);
  }
}
