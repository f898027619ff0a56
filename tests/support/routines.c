#include "tests/support/routines.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "compiler/driver/passes.h"
#include "compiler/driver/targets.h"
#include "runtime/host.h"
#include "runtime/program.h"
#include "runtime/system.h"

// ---- Back ends ----

static bool succeeds(hd_status status, hd_code excuse) {
  if (hd_status_code(status) != excuse) expect_ok(status);
  bool is_ok = !status;
  hd_status_free(status);
  return is_ok;
}

// The runtime refuses a level of another architecture, and lowers one that the processor lacks.
static bool open_cpu(const char *level, hd_device **out_device) {
  setenv("HEDDLE_CPU_LEVEL", level, 1);
  hd_status status = hd_device_open(&(hd_device_request){.text = "cpu", .threads = 2}, out_device);
  bool is_present = !status && strstr((*out_device)->details, level);
  hd_status_free(status);
  unsetenv("HEDDLE_CPU_LEVEL");
  return is_present;
}

static bool find_back_end(const char *name, workbench *bench) {
  const char *skipped = getenv("HEDDLE_TEST_SKIP");
  if (skipped && strstr(skipped, name)) return false;
  if (!strcmp(name, "aarch64")) {
    bench->target = (hd_target){.api = HD_CPU, .arch = "aarch64", .features = "+neon", .has_f64 = true};
  } else if (!strncmp(name, "sm_", 3)) {
    char text[32];
    snprintf(text, sizeof text, "cuda:%s", name);
    expect_ok(hd_target_parse(text, &(hd_target){0}, &bench->target));
  } else {
    setenv("HEDDLE_OPENCL_AS_GPU", strcmp(name, "opencl") ? "0" : "1", 1);
    if (!strcmp(name, "opencl-cpu")) name = "opencl";
    bool is_gpu = !strcmp(name, "opencl") || !strcmp(name, "cuda");
    if (is_gpu ? !succeeds(hd_device_open(&(hd_device_request){.text = name}, &bench->device), HD_UNAVAILABLE)
               : !open_cpu(name, &bench->device))
      return false;
    bench->target = bench->device->target;
  }
  return succeeds(hd_codegen_probe_target(&bench->target), HD_UNAVAILABLE);
}

typedef struct {
  workbench bench;
  void (*body)(hd_context *, workbench *);
} job;

static void run_job(hd_context *cx, void *state) {
  job *work = state;
  work->bench.cx = cx;
  work->body(cx, &work->bench);
}

value_checks values_checked;

void run_on_back_end(void **state, void (*body)(hd_context *, workbench *)) {
  job work = {.body = body};
  values_checked = (value_checks){0};
  bool is_present = find_back_end(*state, &work.bench);
  if (is_present) run_in_context(run_job, &work);
  hd_device_close(work.bench.device);
  bool is_compile_only = values_checked.lacked_device && !values_checked.was_simulated;
  if (is_compile_only) print_message("compile-only: there is no device to compare values on\n");
  if (!is_present || is_compile_only) skip();
}

// ---- Building ----

void begin_routine(workbench *bench, int64_t tasks, int64_t threads) {
  bool is_cpu = bench->target.api == HD_CPU;
  bench->data.count = 0;
  bench->routine = (hd_routine){.task = hd_var(bench->cx, "task", tasks),
                                .thread = is_cpu ? NULL : hd_var(bench->cx, "thread", threads),
                                .tasks = tasks,
                                .threads = is_cpu ? 1 : threads};
}

typedef struct {
  char *pages;
  size_t size;
} mapping;

static void unmap(void *resource) {
  const mapping *map = resource;
  munmap(map->pages, map->size);
}

static void *fenced_memory(hd_context *cx, size_t bytes) {
  size_t page = (size_t)sysconf(_SC_PAGESIZE), usable = hd_round_up(bytes, page);
  mapping *map = HD_NEW(cx, mapping);
  map->size = usable + 2 * page;
  map->pages = mmap(NULL, map->size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  assert_true(map->pages != MAP_FAILED);
  hd_defer(cx, unmap, map);
  assert_int_equal(mprotect(map->pages + page, usable, PROT_READ | PROT_WRITE), 0);
  return map->pages + page + usable - bytes;
}

hd_array *add_argument(workbench *bench, const char *name, hd_dtype type, int64_t elements, bool is_written) {
  int64_t size = (int64_t)hd_dtype_size(type);
  hd_array *argument = HD_NEW(bench->cx, hd_array);
  *argument = (hd_array){.name = name,
                         .type = type,
                         .space = HD_GLOBAL,
                         .elements = elements,
                         .alignment = bench->target.api == HD_CPU ? size : HD_PLAN_ALIGNMENT,
                         .is_written = is_written};
  HD_PUSH(bench->cx, bench->routine.arguments, argument);
  HD_PUSH(bench->cx, bench->data, fenced_memory(bench->cx, (size_t)(elements * size)));
  return argument;
}

void *data_of(const workbench *bench, const hd_array *argument) {
  int i = 0;
  while (bench->routine.arguments.items[i] != argument) i++;
  return bench->data.items[i];
}

hd_array *new_local(workbench *bench, const char *name, hd_dtype type, int64_t elements, hd_space space) {
  hd_array *local = HD_NEW(bench->cx, hd_array);
  *local = (hd_array){.name = name, .type = type, .space = space, .elements = elements, .alignment = 64};
  if (space == HD_PRIVATE) return local;
  int64_t *used = space == HD_SHARED ? &bench->routine.shared_bytes : &bench->routine.scratch_bytes;
  local->offset = *used;
  *used += (int64_t)hd_round_up((uint64_t)elements * hd_dtype_size(type), 64);
  return local;
}

hd_expr load_of(hd_context *cx, hd_array *buffer, hd_expr index) {
  return hd_load(cx, buffer, index, hd_bool(cx, true));
}

hd_stmt store_to(hd_context *cx, hd_array *buffer, hd_expr index, hd_expr value, hd_expr lane) {
  return hd_store_stmt(cx, (hd_store){buffer, index, value, hd_bool(cx, true), lane, false});
}

hd_expr step_of(hd_context *cx, hd_expr a, int64_t factor, hd_expr b) {
  return hd_add(cx, hd_times(cx, a, factor), b);
}

// ---- Running ----

hd_plan_module compile_routine(workbench *bench, hd_stmt body) {
  bench->routine.body = body;
  void *code;
  size_t size;
  expect_ok(
      hd_unit_compile(hd_translate(bench->cx, &bench->target, &bench->routine, "tested"), &code, &size));
  hd_defer(bench->cx, free, code);
  assert_true(size > 0);
  return (hd_plan_module){code, size};
}

static hd_program *load_plan(const workbench *bench, const hd_plan *plan) {
  hd_plan_image image;
  hd_program *program;
  expect_ok(hd_plan_image_create(plan, &image));
  expect_ok(hd_program_load(bench->device, &image, NULL, &program));
  return program;
}

void run_module(workbench *bench, hd_plan_module module) {
  const hd_routine *routine = &bench->routine;
  int count = routine->arguments.count, inputs = 0, outputs = 0;
  hd_plan_argument *arguments = HD_ARRAY(bench->cx, hd_plan_argument, count);
  hd_plan_tensor *read = HD_ARRAY(bench->cx, hd_plan_tensor, count),
                 *written = HD_ARRAY(bench->cx, hd_plan_tensor, count);
  hd_tensor *tensors = HD_ARRAY(bench->cx, hd_tensor, count);
  hd_buffer *buffers = HD_ARRAY(bench->cx, hd_buffer, count);
  for (int i = 0; i < count; i++) {
    const hd_array *array = routine->arguments.items[i];
    hd_plan_tensor tensor = {array->name, array->type, {1, {array->elements}}, {0}};
    size_t bytes = hd_plan_tensor_bytes(&tensor);
    if (array->is_written) {
      arguments[i] = (hd_plan_argument){HD_REGION_OUTPUT, (uint32_t)outputs, 0};
      written[outputs] = tensor;
      buffers[outputs++] = (hd_buffer){bench->data.items[i], bytes};
    } else {
      arguments[i] = (hd_plan_argument){HD_REGION_INPUT, (uint32_t)inputs, 0};
      read[inputs] = tensor;
      tensors[inputs++] = (hd_tensor){tensor.type, tensor.shape, bench->data.items[i], bytes};
    }
  }
  hd_plan_launch launch = {.label = "tested",
                           .entry = "tested",
                           .threads = (uint32_t)routine->threads,
                           .shared_bytes = (uint32_t)routine->shared_bytes,
                           .scratch_bytes = (uint64_t)routine->scratch_bytes,
                           .tasks = (uint64_t)routine->tasks,
                           .argument_count = (uint32_t)count,
                           .arguments = arguments};
  hd_plan plan = {bench->target, (uint32_t)inputs, (uint32_t)outputs, 1,       1,
                  read,          written,          &module,           &launch, .arena_bytes = 0};
  hd_program *program = load_plan(bench, &plan);
  expect_ok(hd_program_run(program, tensors, inputs, buffers, outputs));
  hd_program_destroy(program);
}

bool run_routine(workbench *bench, hd_stmt body) {
  hd_plan_module module = compile_routine(bench, body);
  if (bench->device) run_module(bench, module);
  values_checked.lacked_device |= !bench->device;
  return bench->device;
}
