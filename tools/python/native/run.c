// Model.run and Session.run: they compile for the inputs if need be, have Python allocate the outputs, and
// run without the GIL.
#include "native.h"

#include <stdlib.h>
#include <string.h>

typedef struct {
  hd_model *model;
  hd_session *session; // or NULL
  PyObject *allocate;  // (index, shape, type) gives what loans_take takes; None only compiles
  bool may_compile;
  bool is_queued; // on `stream`, with tensors on the device
  void *stream;
  bool is_ready;       // it has a program
  hd_program *program; // unless it has a session
  loans inputs, outputs;
  hd_buffer *buffers;
  PyObject *results;
} call;

// As the model declares it, until the call is ready. NULL when out of range.
static const hd_tensor_info *input_of(const call *c, int index) {
  if (c->session) return hd_session_input(c->session, index);
  return c->program ? hd_program_input(c->program, index) : hd_model_input(c->model, index);
}

static const hd_tensor_info *output_of(const call *c, int index) {
  return c->session ? hd_session_output(c->session, index) : hd_program_output(c->program, index);
}

// The index of the model's one CUDA device, or ON_HOST.
static int gpu_of(const hd_model *model) {
  const char *id = hd_model_device(model)->id;
  return strncmp(id, "cuda:", 5) != 0 || strchr(id, ',') ? ON_HOST : (int)strtol(id + 5, NULL, 10);
}

static bool check_place(const call *c, const hd_tensor_info *info, int gpu) {
  int wanted = c->is_queued && !info->is_pinned ? gpu_of(c->model) : ON_HOST;
  if (gpu == wanted) return true;
  if (gpu == ON_HOST)
    return refuse(HD_INVALID, "%s is in host memory, but others are on the GPU", info->name);
  return refuse(HD_INVALID, "%s is on cuda:%d, but %s %s", info->name, gpu,
                c->is_queued ? "the model runs on" : "the inputs are in host memory, for",
                hd_model_device(c->model)->id);
}

static bool take_inputs(call *c, PyObject *tuple) {
  if (!loans_reserve(&c->inputs, PyTuple_Size(tuple))) return false;
  for (int i = 0; i < c->inputs.count; i++) {
    const hd_tensor_info *info = input_of(c, i);
    if (!loans_take(&c->inputs, i, PyTuple_GetItem(tuple, i), false, info ? info->name : "an input"))
      return false;
    if (info && c->inputs.gpus[i] != ON_HOST && !check_place(c, info, c->inputs.gpus[i])) return false;
  }
  return true;
}

// The compiler reads the values that decide shapes, so it is not shown pointers into a device.
static bool compile(call *c) {
  const loans *in = &c->inputs;
  hd_tensor *shown = c->is_queued ? PyMem_Calloc((size_t)in->count + 1, sizeof *shown) : in->tensors;
  if (!shown) return PyErr_NoMemory();
  for (int i = 0; c->is_queued && i < in->count; i++) {
    shown[i] = in->tensors[i];
    if (in->gpus[i] != ON_HOST) shown[i].data = NULL, shown[i].size = 0;
  }
  hd_status status = NULL;
  c->is_ready = c->session ? hd_session_has_program(c->session, shown, in->count)
                           : (c->program = hd_model_find_program(c->model, shown, in->count)) != NULL;
  bool compiles =
      !c->is_ready && (c->may_compile || (!c->session && hd_model_has_range_for(c->model, shown, in->count)));
  if (compiles || (c->is_ready && c->session)) {
    PyThreadState *thread = PyEval_SaveThread();
    status = c->session ? hd_session_prepare(c->session, shown, in->count)
                        : hd_model_compile(c->model, shown, in->count, &c->program);
    PyEval_RestoreThread(thread);
    c->is_ready = !status;
  }
  if (c->is_queued) PyMem_Free(shown);
  if (!succeeded(status) || (compiles && !warn_of(hd_model_notes(c->model)))) return false;
  for (int i = 0; c->is_ready && i < in->count; i++)
    if (!check_place(c, input_of(c, i), in->gpus[i])) return false;
  return true;
}

static bool allocate_output(call *c, int index, hd_dtype type, const hd_shape *shape) {
  const hd_tensor_info *info = output_of(c, index);
  PyObject *result = PyObject_CallFunction(c->allocate, "iO&i", index, shape_object, shape, (int)type);
  if (!result || PyTuple_SetItem(c->results, index, result)) return false;
  if (!loans_take(&c->outputs, index, result, true, info->name)) return false;
  const hd_tensor *got = &c->outputs.tensors[index];
  if (got->type != type || got->shape.rank != shape->rank ||
      memcmp(got->shape.dims, shape->dims, (size_t)shape->rank * sizeof *shape->dims) != 0) {
    PyObject *extents = shape_object((void *)shape);
    if (extents) refuse(HD_INVALID, "%s needs %s of shape %R", info->name, hd_dtype_name(type), extents);
    Py_XDECREF(extents);
    return false;
  }
  c->buffers[index] = (hd_buffer){(void *)got->data, got->size};
  return check_place(c, info, c->outputs.gpus[index]);
}

static bool allocate_outputs(call *c) {
  int count = c->session ? hd_session_output_count(c->session) : hd_program_output_count(c->program);
  c->buffers = PyMem_Calloc((size_t)count + 1, sizeof *c->buffers);
  if (!c->buffers) return PyErr_NoMemory();
  c->results = PyTuple_New(count);
  if (!c->results || !loans_reserve(&c->outputs, count)) return false;
  for (int i = 0; i < count; i++) {
    const hd_tensor_info *info = output_of(c, i);
    if (info->is_dynamic && c->is_queued)
      return refuse(HD_UNSUPPORTED, "only a run tells the shape of %s, so give the inputs in host memory",
                    info->name);
    if (!info->is_dynamic && !allocate_output(c, i, info->type, &info->shape)) return false;
  }
  return true;
}

static hd_status start(const call *c, const hd_tensor *inputs, int input_count, int output_count) {
  if (c->session)
    return c->is_queued
               ? hd_session_enqueue(c->session, inputs, input_count, c->buffers, output_count, c->stream)
               : hd_session_run(c->session, inputs, input_count, c->buffers, output_count);
  return c->is_queued
             ? hd_program_enqueue(c->program, inputs, input_count, c->buffers, output_count, c->stream)
             : hd_program_run(c->program, inputs, input_count, c->buffers, output_count);
}

static bool execute(const call *c) {
  PyThreadState *thread = PyEval_SaveThread();
  hd_status status = start(c, c->inputs.tensors, c->inputs.count, c->outputs.count);
  PyEval_RestoreThread(thread);
  return succeeded(status);
}

static bool copy_dynamic_outputs(call *c) {
  for (int i = 0; i < c->outputs.count; i++) {
    const hd_tensor *result =
        c->session ? hd_session_result(c->session, i) : hd_program_result(c->program, i);
    if (!result) continue;
    if (!allocate_output(c, i, result->type, &result->shape)) return false;
    if (c->buffers[i].size) memcpy(c->buffers[i].data, result->data, c->buffers[i].size);
  }
  return true;
}

static bool wait_for_queued(model_object *self) {
  if (!self->has_queued) return true;
  PyThreadState *thread = PyEval_SaveThread();
  hd_status status = hd_model_wait(self->model);
  PyEval_RestoreThread(thread);
  self->has_queued = status != NULL; // another of its programs may have more to report
  return succeeded(status);
}

PyObject *model_wait(PyObject *object, PyObject *none) {
  (void)none;
  model_object *self = (model_object *)object;
  if (!model_enter(self)) return NULL;
  bool ok = wait_for_queued(self);
  model_leave(self);
  return ok ? Py_NewRef(Py_None) : NULL;
}

// `session` may be NULL.
static PyObject *run(model_object *self, session_object *session, PyObject *const *arguments,
                     Py_ssize_t count) {
  if (count != 4) return PyErr_Format(PyExc_TypeError, "run takes inputs, an allocator, a stream and a flag");
  call c = {
      .allocate = arguments[1], .may_compile = arguments[3] == Py_True, .is_queued = arguments[2] != Py_None};
  if (c.is_queued) c.stream = PyLong_AsVoidPtr(arguments[2]);
  if (PyErr_Occurred() || !(session ? session_enter(session) : model_enter(self))) return NULL;
  c.model = self->model;
  c.session = session ? session->session : NULL;
  self->has_queued |= c.is_queued;
  bool ok = (c.is_queued || wait_for_queued(self)) && take_inputs(&c, arguments[0]) && compile(&c);
  if (ok && c.is_ready && c.allocate != Py_None)
    ok = allocate_outputs(&c) && execute(&c) && copy_dynamic_outputs(&c);
  else
    c.results = Py_NewRef(Py_None);
  model_leave(self);
  loans_return(&c.inputs);
  loans_return(&c.outputs);
  PyMem_Free(c.buffers);
  if (!ok) Py_CLEAR(c.results);
  return c.results;
}

PyObject *model_run(PyObject *object, PyObject *const *arguments, Py_ssize_t count) {
  return run((model_object *)object, NULL, arguments, count);
}

PyObject *session_run(PyObject *object, PyObject *const *arguments, Py_ssize_t count) {
  return run(((session_object *)object)->owner, (session_object *)object, arguments, count);
}
