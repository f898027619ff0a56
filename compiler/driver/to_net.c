// The function of heddle/net.h.
#include "compiler/driver/model.h"
#include "compiler/import/net/net.h"
#include "heddle/net.h"
#include "runtime/system.h"

#include <stdlib.h>
#include <string.h>

typedef struct {
  hd_model *model;
  const hd_tensor *inputs;
  const char *weights_name;
  char *text;
  uint8_t *weights;
  size_t weights_size;
} net_request;

static void save(hd_context *cx, void *argument) {
  net_request *request = argument;
  int count = request->model->file->inputs.count;
  hd_given_input *given = hd_give_inputs(cx, request->inputs, count);
  hd_graph *graph = hd_model_specialise(cx, request->model, given);
  for (int at = 0; at < count; at++)
    if (given[at].is_pinned)
      hd_raise(cx, HD_UNSUPPORTED, "the values of input '%s' decide a shape, which a .net file cannot say",
               request->model->file->inputs.items[at].name);
  hd_net_files files = hd_net_save(cx, graph, request->weights_name);
  request->text = strdup(files.text);
  request->weights = malloc(files.weights_size);
  if (!request->text || !request->weights) hd_raise(cx, HD_OUT_OF_MEMORY, "out of host memory");
  memcpy(request->weights, files.weights, files.weights_size);
  request->weights_size = files.weights_size;
}

hd_status hd_model_to_net(hd_model *model, const hd_tensor *inputs, int input_count, const char *weights_name,
                          char **out_text, uint8_t **out_weights, size_t *out_weights_size) {
  if (!weights_name || !out_text || !out_weights || !out_weights_size)
    return hd_status_make(HD_INVALID, "the weights' name, or the place for a result, is NULL");
  net_request request = {.model = model, .inputs = inputs, .weights_name = weights_name};
  hd_status status = hd_model_check_inputs(model, inputs, input_count);
  if (!status) status = hd_model_work(model, save, &request);
  if (status) {
    free(request.text);
    free(request.weights);
    request = (net_request){0};
  }
  *out_text = request.text;
  *out_weights = request.weights;
  *out_weights_size = request.weights_size;
  return status;
}
