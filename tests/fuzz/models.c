// The importers. A model that parses is specialised to small inputs.
#include "compiler/import/formats/formats.h"
#include "compiler/import/net/net.h"
#include "tests/fuzz/targets.h"

#include <string.h>

// No file can lie below this one, so a model that names others reads none.
#define FOLDER "/dev/null/"

// The one other file that a model can read, whatever it calls it.
typedef struct {
  hd_model_source source; // first, so that read_weights finds the rest
  fuzz_input weights;
} model_files;

static const char *read_weights(hd_context *cx, hd_model_source *source, const char *path, size_t *out_size) {
  fuzz_input weights = ((model_files *)source)->weights;
  if (!weights.bytes) hd_raise(cx, HD_IO, "cannot read %s", path);
  *out_size = weights.size;
  return weights.bytes;
}

static hd_graph *import(hd_context *cx, const char *path, fuzz_input model, const char *weights_path,
                        fuzz_input weights) {
  model_files *files = HD_NEW(cx, model_files);
  *files = (model_files){{.path = path,
                          .bytes = model.bytes,
                          .size = model.size,
                          .weights_path = weights_path,
                          .read = read_weights},
                         weights};
  const hd_source_model *parsed = hd_source_model_parse(cx, &files->source);
  hd_given_input *given = HD_ARRAY(cx, hd_given_input, parsed->inputs.count);
  for (int at = 0; at < parsed->inputs.count; at++) {
    const hd_declaration *declared = &parsed->inputs.items[at];
    given[at] = (hd_given_input){.type = declared->type, .shape = declared->shape};
    for (int axis = 0; axis < declared->shape.rank; axis++) {
      int64_t usual = declared->usual_shape.dims[axis];
      if (declared->shape.dims[axis] < 0) given[at].shape.dims[axis] = usual > 0 ? usual : axis ? 8 : 1;
    }
  }
  return hd_source_model_specialise(cx, parsed, fuzz_library(), given);
}

static void import_and_lower(hd_context *cx, const char *path, fuzz_input model) {
  hd_graph *graph = import(cx, path, model, NULL, (fuzz_input){0});
  if (fuzz_goes_deep(model)) fuzz_lower(cx, graph, NULL, model);
}

void fuzz_onnx(hd_context *cx, fuzz_input input) {
  import_and_lower(cx, FOLDER "fuzz.onnx", input);
}

void fuzz_prototxt(hd_context *cx, fuzz_input input) {
  import_and_lower(cx, FOLDER "fuzz.prototxt", input);
}

// As a model by itself, or as the weights of one.
void fuzz_caffemodel(hd_context *cx, fuzz_input input) {
  static const char net[] = "input: 'x' input_shape { dim: 1 dim: 3 }\n"
                            "layer { name: 'y' type: 'InnerProduct' bottom: 'x' top: 'y'\n"
                            "        inner_product_param { num_output: 2 } }\n";
  if (input.size % 3)
    import_and_lower(cx, FOLDER "fuzz.caffemodel", input);
  else
    hd_net_save(
        cx,
        import(cx, FOLDER "dense.prototxt", (fuzz_input){net, strlen(net)}, FOLDER "fuzz.caffemodel", input),
        "saved.safetensors");
}

// The model as JSON. Its other containers are unpacked by libzip and HDF5.
void fuzz_keras(hd_context *cx, fuzz_input input) {
  if (input.bytes[0] == '\x89') hd_raise(cx, HD_INVALID, "HDF5 is read in another process");
  import_and_lower(cx, FOLDER "fuzz.json", input);
}

void fuzz_net(hd_context *cx, fuzz_input input) {
  hd_graph *graph = import(cx, FOLDER "fuzz.net", input, NULL, (fuzz_input){0});
  hd_net_print(cx, graph, NULL);
  if (fuzz_goes_deep(input)) fuzz_lower(cx, graph, NULL, input);
}

// ---- Bare weights, for a network that takes eight numbers ----

static void import_weights(hd_context *cx, const char *path, fuzz_input weights) {
  static const char net[] = "x: f32[1, 3] = input\n"
                            "y = dense(x, weights[out: 2, in: 3], bias = weights[2])\n"
                            "output y\n";
  hd_graph *graph = import(cx, FOLDER "dense.net", (fuzz_input){net, strlen(net)}, path, weights);
  hd_net_save(cx, graph, "saved.safetensors"); // which reads every weight
}

void fuzz_text_weights(hd_context *cx, fuzz_input input) {
  import_weights(cx, input.size % 4 ? FOLDER "fuzz.txt" : FOLDER "fuzz", input);
}

void fuzz_safetensors(hd_context *cx, fuzz_input input) {
  import_weights(cx, FOLDER "fuzz.safetensors", input);
}
