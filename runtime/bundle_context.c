// A bundle on a device: its programs, and its test of itself.
#include "runtime/bundle.h"

#include "runtime/half.h"
#include "runtime/program.h"
#include "runtime/session.h"
#include "runtime/system.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

struct hd_bundle_context {
  const hd_bundle *bundle;
  hd_device *device;
  int program_count, max_programs;
  hd_program **programs; // from malloc
  hd_program *ranged[];  // as for hd_bundle_load
};

hd_status hd_bundle_context_create(const hd_bundle *bundle, const hd_bundle_options *options,
                                   hd_bundle_context **out_context) {
  if (out_context) *out_context = NULL;
  if (!bundle || !out_context)
    return hd_status_make(HD_INVALID, "the bundle, or the place for its context, is NULL");
  hd_bundle_options known = {0};
  HD_TRY(hd_read_options(options, &known, sizeof known));
  if (known.max_programs < 0)
    return hd_status_make(HD_INVALID, "a context cannot keep %d programs", known.max_programs);
  hd_bundle_context *context =
      calloc(1, sizeof *context + (size_t)bundle->info.variant_count * sizeof(hd_program *));
  if (!context) return hd_out_of_memory();
  context->bundle = bundle;
  context->max_programs = known.max_programs;
  hd_status status = hd_bundle_open_device(bundle, &known, &context->device);
  if (status)
    free(context);
  else
    *out_context = context;
  return status;
}

void hd_bundle_context_destroy(hd_bundle_context *context) {
  if (!context) return;
  hd_sessions_destroy(context->device);
  for (int at = 0; at < context->program_count; at++) hd_program_destroy(context->programs[at]);
  for (int at = 0; at < context->bundle->info.variant_count; at++) hd_program_destroy(context->ranged[at]);
  free(context->programs);
  hd_device_close(context->device);
  free(context);
}

const hd_device_info *hd_bundle_context_device(const hd_bundle_context *context) {
  return &context->device->info;
}

static hd_status make_room(hd_bundle_context *context) {
  hd_program *oldest = context->max_programs && context->program_count >= context->max_programs
                           ? hd_least_recently_used(context->programs, context->program_count)
                           : NULL;
  for (int at = 0; oldest && at < context->program_count; at++) {
    if (context->programs[at] != oldest) continue;
    HD_TRY(hd_program_retire(oldest));
    context->programs[at] = context->programs[--context->program_count];
    hd_program_destroy(oldest);
    return NULL;
  }
  hd_program **longer =
      realloc(context->programs, ((size_t)context->program_count + 1) * sizeof(hd_program *));
  if (longer) context->programs = longer;
  return longer ? NULL : hd_out_of_memory();
}

hd_status hd_bundle_context_program(hd_bundle_context *context, const hd_tensor *inputs, int input_count,
                                    hd_program **out_program) {
  if (out_program) *out_program = NULL;
  if (!context || !out_program || (input_count && !inputs))
    return hd_status_make(HD_INVALID, "the context, its inputs or the place for the program are NULL");
  const hd_bundle *bundle = context->bundle;
  if (input_count != bundle->info.input_count)
    return hd_status_make(HD_INVALID, "%s has %d input%s, but was given %d", bundle->name,
                          bundle->info.input_count, bundle->info.input_count == 1 ? "" : "s", input_count);
  for (int at = 0; at < context->program_count; at++) {
    if (!hd_program_accepts(context->programs[at], inputs)) continue;
    *out_program = context->programs[at];
    return NULL;
  }
  HD_TRY(make_room(context));
  HD_TRY(hd_bundle_load(bundle, context->device, context->ranged, inputs, out_program));
  context->programs[context->program_count++] = *out_program;
  return NULL;
}

static hd_status find_program(void *context, const hd_tensor *inputs, int count, hd_program **out_program) {
  return hd_bundle_context_program(context, inputs, count, out_program);
}

hd_status hd_bundle_context_session(hd_bundle_context *context, hd_session **out_session) {
  if (out_session) *out_session = NULL;
  if (!context || !out_session)
    return hd_status_make(HD_INVALID, "the context, or the place for its session, is NULL");
  const hd_bundle *bundle = context->bundle;
  hd_session_source source = {.name = bundle->name,
                              .device = context->device,
                              .input_count = bundle->info.input_count,
                              .output_count = bundle->info.output_count,
                              .state_count = (int)bundle->variants->plan->state_count,
                              .inputs = bundle->tensors,
                              .outputs = bundle->tensors + bundle->info.input_count,
                              .states = bundle->variants->plan->states,
                              .find_program = find_program,
                              .model = context};
  return hd_session_create(&source, out_session);
}

// ---- The sample ----

// A sample may have been computed on another device, which sums in another order. These are shares of an
// output's largest magnitude.
static double tolerance_of(hd_precision precision, hd_dtype type) {
  if (precision == HD_PRECISION_BF16 || type == HD_BF16) return 0.1;
  return precision != HD_PRECISION_F32 || type == HD_F16 ? 0.02 : 0.001;
}

static double real_at(hd_dtype type, const void *data, size_t index) {
  if (type == HD_F32) return ((const float *)data)[index];
  if (type == HD_F64) return ((const double *)data)[index];
  return hd_half_to_real(type, ((const uint16_t *)data)[index]);
}

static hd_status compare(const hd_tensor_info *info, hd_precision precision, const void *found,
                         const void *expected, double *worst) {
  hd_dtype type = info->type;
  if (type != HD_F32 && type != HD_F64 && type != HD_F16 && type != HD_BF16) {
    if (memcmp(found, expected, info->size) == 0) return NULL;
    return hd_status_make(HD_DEVICE_FAILURE, "output '%s' differs from the sample", info->name);
  }
  size_t count = info->size / hd_dtype_size(type);
  double largest = 1e-30;
  for (size_t at = 0; at < count; at++)
    if (isfinite(real_at(type, expected, at))) largest = fmax(largest, fabs(real_at(type, expected, at)));
  for (size_t at = 0; at < count; at++) {
    double a = real_at(type, found, at), b = real_at(type, expected, at);
    double error = a == b || (isnan(a) && isnan(b)) ? 0 : fabs(a - b) / largest;
    if (!(error <= tolerance_of(precision, type)))
      return hd_status_make(HD_DEVICE_FAILURE, "output '%s' has %g at index %zu, where the sample has %g",
                            info->name, a, at, b);
    *worst = fmax(*worst, error);
  }
  return NULL;
}

static hd_status check_output(const hd_program *program, int output, const hd_variant *variant,
                              const void *found, hd_precision precision, double *worst) {
  uint32_t port = variant->plan->input_count + (uint32_t)output;
  hd_tensor_info info = *hd_program_output(program, output);
  const hd_tensor *result = hd_program_result(program, output);
  if (result) {
    int64_t count = hd_shape_elements(&result->shape), sampled = hd_shape_elements(&variant->sampled[port]);
    if (count != sampled)
      return hd_status_make(HD_DEVICE_FAILURE, "output '%s' has %lld elements, where the sample has %lld",
                            info.name, (long long)count, (long long)sampled);
    found = result->data;
    info.size = result->size;
  }
  return compare(&info, precision, found, variant->values[port], worst);
}

static hd_status run_sample(hd_bundle_context *context, const hd_variant *variant, hd_tensor *inputs,
                            hd_buffer *outputs, double *worst) {
  const hd_bundle_info *about = &context->bundle->info;
  for (int at = 0; at < about->input_count; at++) {
    const hd_tensor_info *info = &variant->tensors[at];
    inputs[at] = (hd_tensor){info->type, variant->sampled[at], variant->values[at], info->size};
  }
  hd_program *program;
  HD_TRY(hd_bundle_context_program(context, inputs, about->input_count, &program));
  for (int at = 0; at < about->output_count; at++) {
    const hd_tensor_info *info = hd_program_output(program, at);
    int port = about->input_count + at;
    if (info->type != variant->tensors[port].type ||
        (!info->is_dynamic && hd_shape_elements(&info->shape) != hd_shape_elements(&variant->sampled[port])))
      return hd_status_make(HD_INVALID, "%s is damaged: output '%s' has another shape than its sample",
                            context->bundle->name, info->name);
    outputs[at] = (hd_buffer){calloc(info->size + 1, 1), info->size};
    if (!outputs[at].data) return hd_out_of_memory();
  }
  HD_TRY(hd_program_run(program, inputs, about->input_count, outputs, about->output_count));
  for (int at = 0; at < about->output_count; at++)
    HD_TRY(hd_status_prefix(check_output(program, at, variant, outputs[at].data, about->precision, worst),
                            "%s fails its test on %s", context->bundle->name, context->device->id));
  return NULL;
}

static hd_status test_variant(hd_bundle_context *context, const hd_variant *variant, double *worst) {
  const hd_bundle_info *about = &context->bundle->info;
  hd_tensor *inputs = calloc((size_t)about->input_count + 1, sizeof *inputs);
  hd_buffer *outputs = calloc((size_t)about->output_count + 1, sizeof *outputs);
  hd_status status =
      inputs && outputs ? run_sample(context, variant, inputs, outputs, worst) : hd_out_of_memory();
  for (int at = 0; outputs && at < about->output_count; at++) free(outputs[at].data);
  free(outputs);
  free(inputs);
  return status;
}

hd_status hd_bundle_context_test(hd_bundle_context *context, double *out_error) {
  if (!context) return hd_status_make(HD_INVALID, "the context is NULL");
  const hd_bundle *bundle = context->bundle;
  HD_TRY(hd_bundle_check(bundle));
  double worst = 0;
  bool has_sample = false;
  // Every target has every sample, so those of the first are all of them.
  for (const hd_variant *variant = bundle->variants; variant < bundle->variants + bundle->info.variant_count;
       variant++) {
    if (!variant->info.has_sample || strcmp(variant->info.target, bundle->variants[0].info.target) != 0)
      continue;
    HD_TRY(test_variant(context, variant, &worst));
    has_sample = true;
  }
  if (out_error) *out_error = worst;
  return has_sample ? NULL
                    : hd_status_make(HD_INVALID, "%s holds no sample to test with; export it with --sample",
                                     bundle->name);
}
