// Lowering and compiling one candidate. They are two jobs, so that the tuner can drop a duplicate in between.
#include "compiler/driver/modules.h"
#include "compiler/measure/cubin.h"
#include "compiler/tune/worker.h"
#include "runtime/system.h"

// Of every NVIDIA GPU that NVRTC compiles for. Registers go to threads in eights.
enum { REGISTERS_OF_A_BLOCK = 65536, REGISTER_GRAIN = 8, WARP = 32 };
// A few spills can pay for a larger tile. This much stack means that the tile itself is in memory.
enum { MOST_STACK_BYTES = 256 };

static void digest_layout(hd_context *cx, hd_network *network, hd_values values, hd_digest *digest) {
  HD_EACH (value, values) {
    const hd_slot *slot = hd_facts_of_value(cx, network, *value)->slot;
    if (slot) hd_digest_add(digest, slot->strides, (size_t)(*value)->shape.rank * sizeof *slot->strides);
  }
}

void hd_job_lower(hd_context *cx, hd_worker *w) {
  w->place = (int)hd_take_int(&w->request);
  HD_ASSERT(cx, w->place >= 0 && w->place < w->places.count);
  hd_choices *choices = hd_plain_choices(cx, w), *own = &choices[w->place];
  own->is_proposal = hd_take_int(&w->request);
  own->record = hd_take_record(cx, w);
  w->refused_place = w->place;
  w->network = hd_worker_arrange(cx, w, choices);
  w->nodes = hd_nodes_chosen_by(cx, w->network, own);
  w->launches = hd_lower_nodes(cx, w->network, w->nodes);

  hd_digest layouts = {0};
  HD_EACH (node, w->nodes) {
    digest_layout(cx, w->network, (*node)->inputs, &layouts);
    digest_layout(cx, w->network, (*node)->outputs, &layouts);
  }
  hd_put_decisions(&w->reply, own->decisions);
  HD_PUT(&w->reply, layouts);
  hd_put_int(&w->reply, w->launches.count);
  HD_EACH (launch, w->launches)
    hd_put_text(&w->reply, hd_entry_name(cx, &w->settings.target, &(*launch)->routine));
}

static void check_resources(hd_context *cx, const hd_launch *launch, hd_plan_module module) {
  hd_cubin_needs needs = hd_cubin_read(module.code, module.size);
  uint64_t registers =
      hd_round_up(needs.registers, REGISTER_GRAIN) * hd_round_up((uint64_t)launch->routine.threads, WARP);
  if (registers > REGISTERS_OF_A_BLOCK)
    hd_raise(cx, HD_UNSUPPORTED, "a block needs %llu registers", (unsigned long long)registers);
  if (needs.stack_bytes > MOST_STACK_BYTES)
    hd_raise(cx, HD_UNSUPPORTED, "a thread spills %u bytes", needs.stack_bytes);
}

void hd_job_compile(hd_context *cx, hd_worker *w) {
  bool is_judged = hd_take_int(&w->request);
  hd_launches wanted = {0};
  HD_EACH (launch, w->launches)
    if (hd_take_int(&w->request)) HD_PUSH(cx, wanted, *launch);
  hd_put_int(&w->reply, wanted.count);
  HD_EACH (launch, wanted) {
    hd_modules code = hd_compile_modules(cx, (hd_launches){launch, 1, 1}, &w->settings);
    hd_plan_module module = code.modules.items[0];
    w->refused_place = w->place;
    if (is_judged) check_resources(cx, *launch, module);
    w->refused_place = -1;
    hd_put_text(&w->reply, code.entry_of[0]);
    hd_put_int(&w->reply, (int64_t)module.size);
    hd_put(&w->reply, module.code, module.size);
  }
  // An OpenCL driver compiles, as late as the first launch, and shares the result through a cache of its own.
  if (w->settings.target.api == HD_OPENCL) hd_rehearse_kernel(cx, w, w->network, w->nodes);
}
