// CRC-32C, as in iSCSI and ext4. Processors have an instruction for it, so it runs at the speed of memory.
#ifndef HEDDLE_RUNTIME_CHECKSUM_H
#define HEDDLE_RUNTIME_CHECKSUM_H

#include "runtime/status.h"

enum { HD_CHECKSUM_WAYS = 4 };

uint32_t hd_checksum(const void *bytes, size_t size);
// Of HD_CHECKSUM_WAYS neighbouring blocks, in the time of one. `block_size` is a multiple of 8.
void hd_checksum_blocks(const void *bytes, size_t block_size, uint32_t *out_sums);

#endif
