// Which LLVM or NVRTC compiles, for cache keys, found without loading it.
#ifndef HEDDLE_DRIVER_COMPILER_IDENTITY_H
#define HEDDLE_DRIVER_COMPILER_IDENTITY_H

#include "compiler/driver/cache.h"

// A note holds the library's path, and the library is loaded only if that file or the variables that choose
// it have changed. If it is gone, the noted identity stays, so that what it compiled still runs.
hd_digest hd_compiler_identity(hd_cache *cache, const hd_target *target);

// As hd_codegen_probe_target, which loads LLVM or NVRTC. A warm start must not do that, so a success is noted
// in the hd_cache, until a compile finds the library gone and forgets it.
hd_status hd_compiler_probe(void *cache, const hd_target *target);
void hd_compiler_forget(hd_cache *cache, const hd_target *target);

#endif
