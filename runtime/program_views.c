// Views of a plan, and what a program says of itself.
#include "runtime/program_fields.h"

#include "runtime/system.h"

#include <stdlib.h>
#include <string.h>

// ---- Views. A decoder's caller may keep one for each token, so a view holds little more than its sizes.
// ----

bool hd_program_is_view(const hd_program *program) {
  return program != program->owner;
}

static void reshape_ports(const hd_live *live, const hd_plan_tensor *ports, hd_tensor_info *infos,
                          uint32_t count) {
  for (uint32_t at = 0; infos && at < count; at++) {
    infos[at].shape = hd_live_shape(live, &ports[at]);
    infos[at].size = hd_live_bytes(live, &ports[at]);
  }
}

static void resize_launches(const hd_live *live, hd_launch_info *infos) {
  for (uint32_t at = 0; infos && at < live->plan->launch_count; at++) {
    const hd_plan_launch *launch = &live->plan->launches[at];
    infos[at].tasks = hd_live_tasks(live, launch);
    infos[at].operations = hd_live_value(live, launch->live_operations, launch->operations);
    infos[at].bytes = hd_live_value(live, launch->live_bytes, launch->bytes);
  }
}

// Passes over the tables that are NULL.
static void reshape_tables(const hd_live *live, const hd_program_outline *outline) {
  reshape_ports(live, live->plan->inputs, outline->inputs, outline->input_count);
  reshape_ports(live, live->plan->outputs, outline->outputs, outline->output_count);
  if (outline->outputs) hd_results_describe(live, outline->outputs);
  resize_launches(live, outline->launches);
}

const hd_program_outline *hd_program_ports(const hd_program *program) {
  hd_program *owner = program->owner;
  if (program == owner || (program->outline->inputs && program->outline->outputs)) return program->outline;
  hd_live_restore(&owner->live, program->sizes);
  hd_program_outline ports = owner->viewed;
  ports.launches = NULL;
  if (owner->viewed_version != owner->live.version) reshape_tables(&owner->live, &ports);
  owner->viewed_version = owner->live.version;
  return &owner->viewed;
}

// The tables of an outline have one item to spare.
static void *copy_table(const void *items, size_t count, size_t item_size) {
  void *copy = malloc((count + 1) * item_size);
  return copy ? memcpy(copy, items, (count + 1) * item_size) : NULL;
}

// What these return lasts as long as the program. With no memory for that, it lasts until another view is
// used.
static const hd_tensor_info *lasting_ports(const hd_program *program, bool are_inputs) {
  hd_tensor_info **table = are_inputs ? &program->outline->inputs : &program->outline->outputs;
  if (*table || !hd_program_is_view(program)) return *table;
  const hd_program_outline *ports = hd_program_ports(program);
  const hd_tensor_info *shared = are_inputs ? ports->inputs : ports->outputs;
  *table = copy_table(shared, are_inputs ? ports->input_count : ports->output_count, sizeof *shared);
  return *table ? *table : shared;
}

static const hd_launch_info *lasting_launches(const hd_program *program) {
  hd_launch_info **table = &program->outline->launches;
  if (*table) return *table;
  hd_program *owner = program->owner;
  hd_live_restore(&owner->live, program->sizes);
  resize_launches(&owner->live, owner->viewed.launches);
  *table = copy_table(owner->viewed.launches, owner->plan->launch_count, sizeof **table);
  return *table ? *table : owner->viewed.launches;
}

void hd_program_recount_launches(hd_program *program) {
  const hd_program *owner = program->owner;
  if (!program->own.launches)
    program->own.launches =
        copy_table(owner->own.launches, owner->plan->launch_count, sizeof(hd_launch_info));
  resize_launches(&owner->live, program->own.launches);
}

hd_status hd_view_reshape(hd_program *view, const hd_tensor *inputs) {
  const hd_live *live = &view->owner->live;
  hd_status why = NULL;
  if (!hd_program_set_inputs(view->owner, inputs, &why)) return why;
  memcpy(view->sizes, live->sizes, view->plan->size_count * sizeof *view->sizes);
  reshape_tables(live, &view->own);
  return NULL;
}

static hd_status prepare_for_views(hd_program *owner) {
  hd_program_outline tables = owner->own;
  if (owner->viewed.inputs) return NULL;
  tables.inputs = copy_table(tables.inputs, tables.input_count, sizeof *tables.inputs);
  tables.outputs = copy_table(tables.outputs, tables.output_count, sizeof *tables.outputs);
  tables.launches = copy_table(tables.launches, owner->plan->launch_count, sizeof *tables.launches);
  if (tables.inputs && tables.outputs && tables.launches) {
    owner->viewed = tables;
    return NULL;
  }
  hd_outline_free_tables(&tables);
  return hd_out_of_memory();
}

hd_status hd_program_view(hd_program *program, const hd_tensor *inputs, hd_program **out_view) {
  hd_program *owner = program->owner;
  *out_view = NULL;
  HD_TRY(prepare_for_views(owner));
  hd_program *view = malloc(sizeof *view + owner->plan->size_count * sizeof *view->sizes);
  if (!view) return hd_out_of_memory();
  *view = (hd_program){.outline = &view->own,
                       .own = {owner->own.info, owner->own.input_count, owner->own.output_count},
                       .owner = owner,
                       .replanner = owner->replanner,
                       .plan = owner->plan,
                       .device = owner->device,
                       .driver = owner->driver,
                       .pinned = owner->pinned};
  view->replanner.is_for_view = true;
  owner->holders++;
  hd_program_mark_use(view);
  hd_status status = hd_view_reshape(view, inputs);
  if (status)
    hd_program_destroy(view);
  else
    *out_view = view;
  return status;
}

// ---- Asking ----

static const hd_program *last_to_run(const hd_program *program) {
  while (program->has_passed_on) program = program->successor;
  return program;
}

int hd_program_input_count(const hd_program *program) {
  return (int)program->outline->input_count;
}

int hd_program_output_count(const hd_program *program) {
  return (int)program->outline->output_count;
}

const hd_tensor_info *hd_program_input(const hd_program *program, int index) {
  return (unsigned)index < program->outline->input_count ? &lasting_ports(program, true)[index] : NULL;
}

const hd_tensor_info *hd_program_output(const hd_program *program, int index) {
  return (unsigned)index < program->outline->output_count ? &lasting_ports(last_to_run(program), false)[index]
                                                          : NULL;
}

const hd_tensor *hd_program_result(const hd_program *program, int index) {
  const hd_tensor *results = last_to_run(program)->outline->results;
  return results && (unsigned)index < program->outline->output_count ? &results[index] : NULL;
}

const hd_launch_info *hd_program_launch(const hd_program *program, int index) {
  program = last_to_run(program);
  return index >= 0 && index < program->outline->info.launch_count ? &lasting_launches(program)[index] : NULL;
}

const hd_plan *hd_program_plan(const hd_program *program) {
  return program->plan;
}

const int32_t *hd_program_sizes(const hd_program *program) {
  return program->owner->live.sizes;
}

const hd_program_info *hd_program_get_info(const hd_program *program) {
  return &last_to_run(program)->outline->info;
}
