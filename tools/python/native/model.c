// The type Model: loading and describing.
#include "native.h"

// A call asks for its program anew, so the model may discard any. The cache still has their plans.
enum { MAX_PROGRAMS = 64 };

static bool load(PyObject *arguments, model_object *self) {
  hd_model_options options = {.struct_size = sizeof options,
                              .should_stop = model_should_stop,
                              .stop_state = self,
                              .max_programs = MAX_PROGRAMS};
  const char *path;
  PyObject *op_tuple, *schedule_tuple;
  int precision, engine, no_cache, allow_random_weights, exact_shapes;
  if (!PyArg_ParseTuple(arguments, "yziiiOOO&pO&pzp", &path, &options.device, &options.threads, &precision,
                        &engine, &op_tuple, &schedule_tuple, optional_bytes, &options.weights,
                        &allow_random_weights, optional_bytes, &options.cache_dir, &no_cache, &options.state,
                        &exact_shapes))
    return false;
  const char **ops = strings_from(op_tuple), **schedules = ops ? strings_from(schedule_tuple) : NULL;
  bool ok = schedules;
  if (ok) {
    options.op_paths = ops;
    options.op_path_count = (int)PyTuple_Size(op_tuple);
    options.schedule_paths = schedules;
    options.schedule_path_count = (int)PyTuple_Size(schedule_tuple);
    options.precision = precision;
    options.engine = engine;
    options.no_cache = no_cache;
    options.exact_shapes = exact_shapes;
    options.takes_dynamic_outputs = true;
    options.allow_random_weights = allow_random_weights;
    PyThreadState *thread = PyEval_SaveThread();
    hd_status status = hd_model_load(path, &options, &self->model);
    PyEval_RestoreThread(thread);
    ok = succeeded(status);
  }
  PyMem_Free(ops);
  PyMem_Free(schedules);
  return ok;
}

static PyObject *model_new(PyTypeObject *type, PyObject *arguments, PyObject *keywords) {
  (void)keywords;
  model_object *self = (model_object *)PyType_GenericAlloc(type, 0);
  if (!self) return NULL;
  bool ok = model_lock(self);
  if (ok) {
    ok = load(arguments, self);
    model_leave(self);
  }
  if (!ok) Py_CLEAR(self);
  return (PyObject *)self;
}

static void model_dealloc(PyObject *object) {
  model_object *self = (model_object *)object;
  PyObject *type = (PyObject *)Py_TYPE(object);
  hd_model_destroy(self->model);
  PyMem_Free(self->dropped);
  if (self->lock) PyThread_free_lock(self->lock);
  PyObject_Free(self);
  Py_DECREF(type);
}

// An axis is its extent, or its name, or None where it has neither.
static PyObject *axes_object(const hd_tensor_info *info) {
  if (!info->has_shape) Py_RETURN_NONE;
  PyObject *axes = PyList_New(0);
  for (int i = 0; axes && i < info->shape.rank; i++) {
    int64_t extent = info->shape.dims[i];
    if (!append(axes, extent < 0 ? text_object((void *)info->symbols[i]) : PyLong_FromLongLong(extent)))
      Py_CLEAR(axes);
  }
  return axes;
}

static PyObject *ports_object(const hd_model *model, const hd_tensor_info *(*get)(const hd_model *, int)) {
  PyObject *ports = PyList_New(0);
  for (int i = 0; ports && get(model, i); i++) {
    const hd_tensor_info *info = get(model, i);
    if (!append(ports, Py_BuildValue("(O&iNO&N)", text_object, info->name, (int)info->type, axes_object(info),
                                     shape_object, &info->usual_shape, PyBool_FromLong(info->is_state))))
      Py_CLEAR(ports);
  }
  return ports;
}

static PyObject *model_describe(PyObject *object, PyObject *none) {
  (void)none;
  model_object *self = (model_object *)object;
  if (!model_enter(self)) return NULL;
  PyObject *result = Py_BuildValue(
      "(NNNN)", device_object(hd_model_device(self->model)), ports_object(self->model, hd_model_input),
      ports_object(self->model, hd_model_output), PyBool_FromLong(hd_model_has_random_weights(self->model)));
  model_leave(self);
  return result;
}

// Takes a tuple that has the least and the most shape of each input.
static PyObject *model_declare(PyObject *object, PyObject *tuple) {
  model_object *self = (model_object *)object;
  Py_ssize_t count = PyTuple_Size(tuple);
  if (count < 0) return NULL;
  hd_shape_range *ranges = PyMem_Calloc((size_t)count + 1, sizeof *ranges);
  if (!ranges) return PyErr_NoMemory();
  bool ok = true;
  for (Py_ssize_t i = 0; ok && i < count; i++) {
    PyObject *least, *most;
    ok = PyArg_ParseTuple(PyTuple_GetItem(tuple, i), "OO", &least, &most) &&
         extents_from(least, &ranges[i].least) && extents_from(most, &ranges[i].most);
  }
  ok = ok && model_enter(self);
  if (ok) {
    ok = succeeded(hd_model_declare_ranges(self->model, ranges, (int)count));
    model_leave(self);
  }
  PyMem_Free(ranges);
  return ok ? Py_NewRef(Py_None) : NULL;
}

bool add_model_type(PyObject *module) {
  static PyMethodDef methods[] = {
      {"describe", model_describe, METH_NOARGS, NULL},
      {"declare", model_declare, METH_O, NULL},
      {"run", (PyCFunction)(void (*)(void))model_run, METH_FASTCALL, NULL},
      {"session", model_session, METH_NOARGS, NULL},
      {"wait", model_wait, METH_NOARGS, NULL},
      {"tune", model_tune, METH_VARARGS, NULL},
      {"export", model_export, METH_VARARGS, NULL},
      {"verify", model_verify, METH_VARARGS, NULL},
      {"close", model_close, METH_NOARGS, NULL},
      {0},
  };
  static PyType_Slot slots[] = {
      {Py_tp_new, model_new}, {Py_tp_dealloc, model_dealloc}, {Py_tp_methods, methods}, {0}};
  static PyType_Spec spec = {"heddle._native.Model", sizeof(model_object), 0, Py_TPFLAGS_DEFAULT, slots};
  PyObject *type = PyType_FromSpec(&spec);
  bool ok = type && !PyModule_AddObjectRef(module, "Model", type);
  Py_XDECREF(type);
  return ok;
}
