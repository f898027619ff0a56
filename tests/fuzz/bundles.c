// The loaders of bundles, plans and object code. Nothing that they load is run.
#include "runtime/bundle.h"
#include "runtime/checksum.h"
#include "runtime/program.h"
#include "tests/fuzz/targets.h"

#include <stdlib.h>
#include <string.h>

// Gives the bytes the length and checksums that their header implies, or no change would get past those.
static hd_plan_image sealed(hd_context *cx, fuzz_input input) {
  hd_bundle_header head = {0};
  if (input.size >= sizeof head) memcpy(&head, input.bytes, sizeof head);
  size_t body = head.body_bytes <= HD_BUNDLE_BLOCK_BYTES ? head.body_bytes : 0;
  hd_plan_image image = {.size = body ? body + sizeof(uint32_t) : input.size};
  if (posix_memalign(&image.bytes, HD_PLAN_ALIGNMENT, image.size))
    hd_raise(cx, HD_OUT_OF_MEMORY, "no memory");
  hd_defer(cx, free, image.bytes);
  memset(image.bytes, 0, image.size);
  memcpy(image.bytes, input.bytes, input.size < image.size ? input.size : image.size);
  uint32_t sum = hd_checksum(image.bytes, body);
  if (body) memcpy((char *)image.bytes + body, &sum, sizeof sum);
  return image;
}

static void close_bundle(void *bundle) {
  hd_bundle_close(bundle);
}

static hd_device *processor(hd_context *cx) {
  static hd_device *device;
  if (!device) hd_check(cx, hd_device_open(&(hd_device_request){.text = "cpu", .threads = 1}, &device));
  return device;
}

static void destroy_context(void *context) {
  hd_bundle_context_destroy(context);
}

// `inputs` are all of the bundle's.
static void prepare_session(hd_context *cx, const hd_bundle *bundle, const hd_tensor *inputs) {
  hd_bundle_context *context;
  hd_session *session;
  hd_check(cx, hd_bundle_context_create(
                   bundle, &(hd_bundle_options){sizeof(hd_bundle_options), "cpu", .threads = 1}, &context));
  hd_defer(cx, destroy_context, context);
  hd_check(cx, hd_bundle_context_session(context, &session));
  HD_VECTOR(hd_tensor) others = {0};
  for (int at = 0; at < bundle->info.input_count; at++)
    if (!hd_plan_is_state(bundle->variants->plan, (uint32_t)at)) HD_PUSH(cx, others, inputs[at]);
  hd_check(cx, hd_session_prepare(session, others.items, others.count));
}

// Loading a variant at both ends of its ranges evaluates its formulas.
void fuzz_bundle(hd_context *cx, fuzz_input input) {
  hd_plan_image image = sealed(cx, input);
  hd_bundle *bundle;
  hd_check(cx, hd_bundle_open_memory(image.bytes, image.size, &bundle));
  hd_defer(cx, close_bundle, bundle);
  hd_tensor *inputs = HD_ARRAY(cx, hd_tensor, bundle->info.input_count);
  for (int is_least = 0; is_least < 2; is_least++) {
    for (int at = 0; at < bundle->info.input_count; at++) {
      const hd_tensor_info *info = hd_bundle_input(bundle, 0, at);
      inputs[at] = (hd_tensor){info->type, is_least ? *hd_bundle_least_shape(bundle, 0, at) : info->shape,
                               bundle->variants[0].values[at], info->size};
    }
    hd_program *program;
    hd_status status = hd_bundle_load(bundle, processor(cx), NULL, inputs, &program);
    hd_program_destroy(program);
    if (hd_status_code(status) == HD_UNSUPPORTED) { // its code is for other processors
      hd_status_free(status);
      return;
    }
    hd_check(cx, status);
  }
  if (bundle->variants->plan->state_count) prepare_session(cx, bundle, inputs);
}
