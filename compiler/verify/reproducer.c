// A folder with all that one kernel needs: a .net model, its weights and inputs, and the user's ops and
// rules.
#include "compiler/driver/new_file.h"
#include "compiler/engine/engine.h"
#include "compiler/import/net/net.h"
#include "compiler/verify/verifier.h"

#include <errno.h>
#include <string.h>
#include <sys/stat.h>

#define STEM "reproducer"

typedef struct {
  const hd_model *model;
  const char *directory;
  HD_VECTOR(hd_new_file *) files;
  hd_text command;
} folder;

// `flag` passes the file to the command, and may be NULL.
static hd_new_file *add_file(hd_context *cx, folder *f, const char *flag, const char *name) {
  HD_PUSH(cx, f->files,
          hd_new_file_open(cx, f->model, hd_format(cx, "%s/%s", f->directory, name), HD_PATH_IS_DERIVED));
  if (flag) hd_text_add(&f->command, " %s%s", flag, name);
  return f->files.items[f->files.count - 1];
}

// NumPy has no bf16, and the command rounds f32 back to it.
static void write_npy(hd_context *cx, hd_new_file *file, const hd_tensor *tensor) {
  hd_dtype type = tensor->type == HD_BF16 ? HD_F32 : tensor->type;
  const char *kind = type == HD_BOOL ? "b" : hd_dtype_name(type);
  hd_text header = {.cx = cx};
  hd_text_add(&header, "{'descr': '<%c%zu', 'fortran_order': False, 'shape': (", *kind, hd_dtype_size(type));
  for (int axis = 0; axis < tensor->shape.rank; axis++)
    hd_text_add(&header, "%lld,", (long long)tensor->shape.dims[axis]);
  hd_text_add(&header, ")}");
  uint8_t start[] = {0x93, 'N', 'U', 'M', 'P', 'Y', 1, 0, 0, 0};
  hd_text_add(&header, "%*s\n", (int)(63 - (sizeof start + header.length) % 64), "");
  start[8] = (uint8_t)header.length;
  start[9] = (uint8_t)(header.length >> 8);
  hd_new_file_add(file, start, sizeof start);
  hd_new_file_add_text(file, header.chars);

  size_t size = hd_dense_bytes(type, &tensor->shape);
  hd_view_of_slot views[] = {hd_dense_view(cx, type, &tensor->shape, NULL, hd_alloc(cx, size + 1, 1)),
                             hd_dense_view(cx, tensor->type, &tensor->shape, NULL, tensor->data)};
  hd_copy_view(&tensor->shape, views);
  hd_new_file_add(file, views[0].bytes, size);
}

// The text of the schedule that is saved under this number. They are numbered from the last, and import from
// each other by those numbers.
static const char *with_new_imports(hd_context *cx, hd_sources schedules, int number) {
  const hd_source *last = &schedules.items[schedules.count - 1], *own = last - number;
  hd_schedule_file *file = hd_schedule_file_parse(cx, own);
  HD_EACH (import, file->imports) {
    const hd_source *from = hd_find_imported(cx, schedules.items, schedules.count, own, import);
    if (from) import->file = hd_format(cx, STEM "-%d", (int)(last - from));
  }
  return hd_schedule_file_print(cx, file);
}

void hd_write_reproducer(hd_context *cx, hd_verifier *v, hd_fault *fault) {
  folder f = {v->model, v->options->reproducer, .command = {.cx = cx}};
  if (mkdir(f.directory, 0777) != 0 && errno != EEXIST)
    hd_raise(cx, HD_IO, "cannot make the folder %s: %s", f.directory, strerror(errno));
  hd_cut cut = hd_cut_out(cx, v, fault->results);
  hd_net_files net = hd_net_save(cx, cut.graph, STEM ".safetensors");
  hd_text_add(&f.command, "heddle verify");
  hd_new_file_add_text(add_file(cx, &f, "", STEM ".net"), net.text);
  hd_new_file_add(add_file(cx, &f, NULL, STEM ".safetensors"), net.weights, net.weights_size);
  for (int i = 0; i < cut.graph->inputs.count; i++)
    write_npy(cx, add_file(cx, &f, "--input ", hd_format(cx, STEM "-x%d.npy", i)), &cut.inputs[i]);
  // On the command line, the later of two files wins.
  for (int i = 0; i < v->model->ops.count; i++)
    hd_new_file_add_text(add_file(cx, &f, "--ops ", hd_format(cx, STEM "-%d.op", i)),
                         v->model->ops.items[i].text);
  for (int i = 0; i < cut.schedules.count; i++)
    hd_new_file_add_text(add_file(cx, &f, "--schedule ", hd_format(cx, STEM "-%d.sched", i)),
                         with_new_imports(cx, cut.schedules, i));

  const hd_device *device = v->model->device;
  hd_text_add(&f.command, " --device %s", device->info.id);
  if (device->info.api == HD_CPU) hd_text_add(&f.command, " --threads %d", device->target.units);
  if (v->settings.precision != HD_PRECISION_F32)
    hd_text_add(&f.command, " --precision %s", hd_precision_name(v->settings.precision));
  hd_engine engine = v->settings.engines ? v->settings.engines->asked : HD_ENGINE_DEFAULT;
  HD_EACH (node, cut.graph->nodes)
    if (engine == HD_ENGINE_DEFAULT && (*node)->engine == HD_ENGINE_CUDNN) engine = HD_ENGINE_CUDNN;
  if (engine != HD_ENGINE_DEFAULT)
    hd_text_add(&f.command, " --engine %s", engine == HD_ENGINE_CUDNN ? "cudnn" : "heddle");
  if (v->options->tolerance > 0)
    hd_text_add(&f.command, " --tolerance %s", hd_format_real(cx, v->options->tolerance, false));
  hd_new_file_add_text(add_file(cx, &f, NULL, STEM ".sh"), hd_format(cx, "%s\n", f.command.chars));
  hd_new_files_publish(f.files.items, f.files.count);
  fault->directory = f.directory;
  fault->command = f.command.chars;
}
