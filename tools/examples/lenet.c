// heddle-lenet: reads handwritten digits with the network of examples/lenet.
#include "examples/example.h"
#include "io/idx.h"

#include <getopt.h>
#include <stdio.h>
#include <stdlib.h>

static const char usage[] =
    "Usage: heddle-lenet IMAGES.idx3-ubyte [--index N] [--labels FILE] [OPTION]...\n\n"
    "Draws a handwritten digit with its class probabilities, or gives the accuracy over a file.\n\n"
    "  --index N         the digit to draw, counted from 0 (default 0)\n"
    "  --labels FILE     the right answers; without --index, print the accuracy\n"
    "  --weights FOLDER  other weights: conv1, conv2, dense1, dense2 and dense3.bin\n"
    "  --model FILE      another network, in any format that Heddle reads\n"
    "  --device DEVICE   cpu, cuda[:N] or opencl[:N] (default: the best present)\n";

enum { SIDE = 28, PIXELS = SIDE * SIDE, CLASSES = 10, BATCH = 100, BAR = 40 };

// The model's input for so many pictures. With one channel, it does not matter whether channels come first or
// last.
static hd_shape input_shape(const hd_model *model, int batch) {
  hd_shape shape = hd_model_input(model, 0)->shape;
  bool has_channels_first = shape.rank == 4 && shape.dims[3] != 1;
  shape.dims[0] = batch;
  for (int axis = 1; axis < shape.rank; axis++)
    if (shape.dims[axis] < 0) shape.dims[axis] = axis == 1 && has_channels_first ? 1 : SIDE;
  return shape;
}

// Classifies up to `batch` pictures. Every call runs a whole batch, so that one compiled program serves them
// all.
static bool classify(hd_model *model, const uint8_t *pictures, int64_t count, int batch,
                     float (*out_probabilities)[CLASSES]) {
  static float pixels[BATCH * PIXELS];
  for (int64_t at = 0; at < count * PIXELS; at++) pixels[at] = (float)pictures[at] / 255;
  hd_tensor input = {HD_F32, input_shape(model, batch), pixels, sizeof pixels};
  if (hd_shape_elements(&input.shape) != (int64_t)batch * PIXELS)
    return fail("the model must take pictures of 28 x 28");
  hd_program *program;
  if (!succeeded(hd_model_compile(model, &input, 1, &program))) return false;
  hd_buffer output = {out_probabilities, (size_t)batch * sizeof *out_probabilities};
  const hd_tensor_info *result = hd_program_output(program, 0);
  if (result->type != HD_F32 || result->size != output.size)
    return fail("the model must give ten probabilities");
  return succeeded(hd_program_run(program, &input, 1, &output, 1));
}

static int likeliest(const float *probabilities) {
  int best = 0;
  for (int digit = 1; digit < CLASSES; digit++)
    if (probabilities[digit] > probabilities[best]) best = digit;
  return best;
}

static bool show_digit(hd_model *model, const io_array *images, const uint8_t *labels, int index) {
  if (index >= images->shape.dims[0])
    return fail("there is no digit %d: the file has %lld, counted from 0", index,
                (long long)images->shape.dims[0]);
  const uint8_t *picture = (const uint8_t *)images->data + (size_t)index * PIXELS;
  float probabilities[CLASSES];
  if (!classify(model, picture, 1, 1, &probabilities)) return false;
  for (int at = 0; at < PIXELS; at++) {
    char shade = " .:-=+*#%@"[picture[at] * 10 / 256];
    printf("%c%c%s", shade, shade,
           at % SIDE == SIDE - 1 ? "\n" : ""); // a character is half as wide as it is high
  }
  for (int digit = 0; digit < CLASSES; digit++) {
    printf("%d  %.4f  ", digit, probabilities[digit]);
    for (int length = 1; length <= BAR && (float)length <= probabilities[digit] * BAR + 0.5F; length++)
      putchar('#');
    putchar('\n');
  }
  printf("digit %d is read as %d\n", index, likeliest(probabilities));
  if (labels) printf("its label is %d\n", labels[index]);
  return true;
}

static bool show_accuracy(hd_model *model, const io_array *images, const uint8_t *labels) {
  long long total = images->shape.dims[0], right = 0;
  int batch = hd_model_input(model, 0)->shape.dims[0] == 1 ? 1 : BATCH; // exporters often fix it at 1
  for (long long first = 0; first < total; first += batch) {
    float probabilities[BATCH][CLASSES];
    long long count = total - first < batch ? total - first : batch;
    if (!classify(model, (const uint8_t *)images->data + first * PIXELS, count, batch, probabilities))
      return false;
    for (int at = 0; at < count; at++) right += likeliest(probabilities[at]) == labels[first + at];
  }
  printf("accuracy: %.2f%% (%lld of %lld)\n", 100.0 * (double)right / (double)total, right, total);
  return true;
}

// An IDX file of bytes, perhaps packed with gzip, whose items each have `item_size` of them.
static bool read_idx(const char *path, int64_t item_size, const char *what, io_array *out_array) {
  io_bytes bytes = {0};
  io_error error;
  bool ok = io_file_read(path, &bytes, &error) && io_idx_decode_all(bytes, out_array, &error);
  free(bytes.data);
  if (!ok) return fail("%s: %s", path, error.message);
  return (out_array->type == HD_U8 &&
          hd_shape_elements(&out_array->shape) == out_array->shape.dims[0] * item_size) ||
         fail("%s holds %s of shape %s, and not %s", path, hd_dtype_name(out_array->type),
              io_shape_format(&out_array->shape).text, what);
}

static bool read_labels(const char *path, const io_array *images, io_array *out_labels) {
  return read_idx(path, 1, "labels", out_labels) &&
         (out_labels->shape.dims[0] == images->shape.dims[0] ||
          fail("%s has %zu labels for %lld pictures", path, out_labels->size,
               (long long)images->shape.dims[0]));
}

int main(int argc, char **argv) {
  static const struct option flags[] = {{"index", required_argument, NULL, 'i'},
                                        {"labels", required_argument, NULL, 'l'},
                                        {"weights", required_argument, NULL, 'w'},
                                        {"model", required_argument, NULL, 'm'},
                                        {"device", required_argument, NULL, 'd'},
                                        {"help", no_argument, NULL, 'h'},
                                        {0}};
  hd_model_options options = {.struct_size = sizeof options};
  const char *model_path = example_path("lenet/lenet.net"), *labels_path = NULL;
  int index = -1;
  bool is_usable = true;
  for (int flag; is_usable && (flag = getopt_long(argc, argv, "h", flags, NULL)) != -1;) {
    switch (flag) {
    case 'i': is_usable = read_number(optarg, 0, &index); break;
    case 'l': labels_path = optarg; break;
    case 'w': options.weights = optarg; break;
    case 'm': model_path = optarg; break;
    case 'd': options.device = optarg; break;
    case 'h': fputs(usage, stdout); return 0;
    default: is_usable = false;
    }
  }
  if (!is_usable || optind != argc - 1) {
    fputs(usage, stderr);
    return 2;
  }

  hd_model *model = NULL;
  io_array images = {0}, labels = {0};
  bool ok = read_idx(argv[optind], PIXELS, "pictures of 28x28 bytes", &images) &&
            (!labels_path || read_labels(labels_path, &images, &labels)) &&
            succeeded(hd_model_load(model_path, &options, &model)) &&
            (hd_model_input_count(model) == 1 || fail("the model must have one input")) &&
            (labels.data && index < 0 ? show_accuracy(model, &images, labels.data)
                                      : show_digit(model, &images, labels.data, index < 0 ? 0 : index));
  hd_model_destroy(model);
  free(images.data);
  free(labels.data);
  return ok ? 0 : 1;
}
