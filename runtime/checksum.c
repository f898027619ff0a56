#include "runtime/checksum.h"

#include <pthread.h>
#include <string.h>

// Assembly, because an intrinsic would need the instruction of every machine that runs this file.
#if defined(__x86_64__)
#include <cpuid.h>

static bool find_instruction(void) {
  unsigned a, b, c = 0, d;
  __get_cpuid(1, &a, &b, &c, &d);
  return c & bit_SSE4_2;
}

static inline uint64_t add_word(uint64_t sum, uint64_t word) {
  __asm__("crc32q %1, %0" : "+r"(sum) : "r"(word));
  return sum;
}
#else
#include <sys/auxv.h>

static bool find_instruction(void) {
  return getauxval(AT_HWCAP) & HWCAP_CRC32;
}

static inline uint64_t add_word(uint64_t sum, uint64_t word) {
  __asm__(".arch_extension crc\n crc32cx %w0, %w0, %x1" : "+r"(sum) : "r"(word));
  return sum;
}
#endif

static bool has_instruction;
static uint32_t table[256];

static void prepare(void) {
  const uint32_t polynomial = 0x82F63B78; // lowest power in the highest bit
  has_instruction = find_instruction();
  for (uint32_t byte = 0; byte < 256; byte++) {
    uint32_t sum = byte;
    for (int bit = 0; bit < 8; bit++) sum = sum >> 1 ^ (sum & 1 ? polynomial : 0);
    table[byte] = sum;
  }
}

static bool is_fast(void) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, prepare);
  return has_instruction;
}

static inline uint64_t word_at(const uint8_t *place) {
  uint64_t word;
  memcpy(&word, place, sizeof word);
  return word;
}

uint32_t hd_checksum(const void *bytes, size_t size) {
  const uint8_t *data = bytes;
  uint64_t sum = UINT32_MAX;
  size_t at = 0;
  if (is_fast())
    for (; size - at >= 8; at += 8) sum = add_word(sum, word_at(data + at));
  for (; at < size; at++) sum = sum >> 8 ^ table[(sum ^ data[at]) & 0xFF];
  return ~(uint32_t)sum;
}

void hd_checksum_blocks(const void *bytes, size_t block_size, uint32_t *out_sums) {
  const uint8_t *data = bytes;
  if (!is_fast()) {
    for (size_t way = 0; way < HD_CHECKSUM_WAYS; way++)
      out_sums[way] = hd_checksum(data + way * block_size, block_size);
    return;
  }
  uint64_t a = UINT32_MAX, b = a, c = a, d = a;
  for (const uint8_t *end = data + block_size; data < end; data += 8) {
    a = add_word(a, word_at(data));
    b = add_word(b, word_at(data + block_size));
    c = add_word(c, word_at(data + 2 * block_size));
    d = add_word(d, word_at(data + 3 * block_size));
  }
  const uint32_t sums[HD_CHECKSUM_WAYS] = {~(uint32_t)a, ~(uint32_t)b, ~(uint32_t)c, ~(uint32_t)d};
  memcpy(out_sums, sums, sizeof sums);
}
