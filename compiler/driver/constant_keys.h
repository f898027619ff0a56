// The keys by which plans share their constants.
#ifndef HEDDLE_DRIVER_CONSTANT_KEYS_H
#define HEDDLE_DRIVER_CONSTANT_KEYS_H

#include "compiler/driver/digest.h"
#include "compiler/ir/func.h"

// A digest of each func's definition, and of all the data that it reads. Funcs with equal digests have equal
// elements. Names and places do not count, so another graph that packs a weight alike gets the same digest.
hd_digest *hd_digest_constants(hd_context *cx, hd_func *const *funcs, int count);

#endif
