// heddle-denoise: takes the noise out of a picture with the network of examples/denoise.
#include "examples/example.h"
#include "io/picture.h"

#include <getopt.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

static const char usage[] =
    "Usage: heddle-denoise [--benchmark N] [--model model.txt] [--device DEVICE] image.png\n\n"
    "Takes the noise out of a picture. It writes image_denoised.png, in grey, beside the input.\n\n"
    "  --benchmark N    also run N times, and print the mean time\n"
    "  --model FILE     other weights for the same network\n"
    "  --device DEVICE  cpu, cuda[:N] or opencl[:N] (default: the best present)\n";

// The network halves the size twice, and no pixel of its result depends on inputs further away than MARGIN.
enum { STEP = 4, MARGIN = 16, BAND_PIXELS = 1 << 21 };

// Runs the network on some rows, and keeps `count` rows of its result from row `skip` on.
static bool run_band(hd_model *model, const float *noisy, io_size size, int64_t skip, int64_t count,
                     float *clean) {
  hd_tensor input = {HD_F32,
                     {4, {1, 1, size.height, size.width}},
                     noisy,
                     sizeof(float) * (size_t)(size.height * size.width)};
  // The first call for a shape compiles, or reads the cache. Later ones return the same program at once.
  hd_program *program;
  if (!succeeded(hd_model_compile(model, &input, 1, &program))) return false;
  const hd_tensor_info *result = hd_program_output(program, 0);
  float *rows = malloc(result->size);
  if (!rows) return fail("out of memory");
  bool ok = succeeded(hd_program_run(program, &input, 1, &(hd_buffer){rows, result->size}, 1));
  for (int64_t y = 0; ok && y < count; y++) // the result's width is rounded up to a multiple of STEP
    memcpy(clean + y * size.width, rows + (skip + y) * result->shape.dims[3],
           sizeof(float) * (size_t)size.width);
  free(rows);
  return ok;
}

// A large picture goes through in bands that overlap, since the network needs 32 floats for each pixel.
static bool denoise(hd_model *model, const io_picture *noisy, io_picture *clean) {
  int64_t height = noisy->size.height, width = noisy->size.width,
          band = BAND_PIXELS / width / STEP * STEP + MARGIN;
  for (int64_t y = 0; y < height; y += band) {
    int64_t count = height - y < band ? height - y : band;
    int64_t top = y ? y - MARGIN : 0, bottom = y + count + MARGIN < height ? y + count + MARGIN : height;
    if (!run_band(model, io_picture_at(noisy, top, 0), (io_size){bottom - top, width}, y - top, count,
                  io_picture_at(clean, y, 0)))
      return false;
  }
  return true;
}

static double now_ms(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return (double)now.tv_sec * 1e3 + (double)now.tv_nsec / 1e6;
}

static bool benchmark(hd_model *model, const io_picture *noisy, io_picture *clean, int runs) {
  double start = now_ms();
  for (int run = 0; run < runs; run++)
    if (!denoise(model, noisy, clean)) return false;
  printf("mean time: %.3f ms over %d runs on %s\n", (now_ms() - start) / runs, runs,
         hd_model_device(model)->id);
  return true;
}

static void scale(io_picture *picture, float factor) {
  for (int64_t at = 0; at < picture->size.height * picture->size.width; at++) picture->samples[at] *= factor;
}

// Reads it in grey from 0 to 1, and makes room for the result.
static bool read_picture(const char *path, io_picture *noisy, io_picture *clean) {
  io_bytes bytes = {0};
  io_error error;
  bool ok = io_file_read(path, &bytes, &error) &&
            (io_file_format(bytes) == IO_JPEG ? io_jpeg_decode : io_png_decode)(bytes, noisy, &error) &&
            io_picture_set_channels(noisy, 1, &error) && io_picture_create(noisy->size, 1, clean, &error);
  free(bytes.data);
  if (ok)
    scale(noisy, 1.0F / 255);
  else
    fail("%s: %s", path, error.message);
  return ok;
}

static bool write_beside(hd_model *model, const char *input_path, io_picture *clean) {
  const char *dot = strrchr(input_path, '.');
  size_t stem = dot && !strchr(dot, '/') ? (size_t)(dot - input_path) : strlen(input_path);
  char *path;
  if (asprintf(&path, "%.*s_denoised.png", (int)stem, input_path) < 0) return fail("out of memory");
  io_bytes bytes = {0};
  io_error error;
  scale(clean, 255);
  bool ok = succeeded(hd_model_protect_file(model, input_path)) &&
            succeeded(hd_model_check_output(model, path)) &&
            ((io_png_encode(clean, &bytes, &error) && io_file_write(path, false, bytes, &error)) ||
             fail("%s: %s", path, error.message));
  if (ok) printf("wrote %s\n", path);
  free(bytes.data);
  free(path);
  return ok;
}

int main(int argc, char **argv) {
  static const struct option flags[] = {{"benchmark", required_argument, NULL, 'b'},
                                        {"model", required_argument, NULL, 'm'},
                                        {"device", required_argument, NULL, 'd'},
                                        {"help", no_argument, NULL, 'h'},
                                        {0}};
  hd_model_options options = {.struct_size = sizeof options};
  int runs = 0;
  bool is_usable = true;
  for (int flag; is_usable && (flag = getopt_long(argc, argv, "h", flags, NULL)) != -1;) {
    switch (flag) {
    case 'b': is_usable = read_number(optarg, 1, &runs); break;
    case 'm': options.weights = optarg; break;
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
  io_picture noisy = {0}, clean = {0};
  bool ok = read_picture(argv[optind], &noisy, &clean) &&
            succeeded(hd_model_load(example_path("denoise/denoiser.net"), &options, &model)) &&
            denoise(model, &noisy, &clean) && (!runs || benchmark(model, &noisy, &clean, runs)) &&
            write_beside(model, argv[optind], &clean);
  hd_model_destroy(model);
  free(noisy.samples);
  free(clean.samples);
  return ok ? 0 : 1;
}
