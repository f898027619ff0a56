// A cubin is an ELF file. Its section .nv.info is a run of attributes: a format byte, a kind byte and 16
// bits, which in the sized format count the bytes that follow. Those read here hold a symbol's index and a
// value.
#include "compiler/measure/cubin.h"

#include <elf.h>
#include <stdbool.h>
#include <string.h>

enum { SECTION_INFO = SHT_LOPROC, FORMAT_SIZED = 4, KIND_FRAME_SIZE = 0x11, KIND_REGISTERS = 0x2f };

static bool fits(uint64_t offset, uint64_t length, size_t size) {
  return offset <= size && length <= size - offset;
}

static void read_attributes(const unsigned char *bytes, size_t size, hd_cubin_needs *needs) {
  for (size_t at = 0, length; fits(at, 4, size); at += 4 + length) {
    length = bytes[at] == FORMAT_SIZED ? bytes[at + 2] | (size_t)bytes[at + 3] << 8 : 0;
    if (length != 8 || !fits(at + 4, length, size)) continue;
    uint32_t value;
    memcpy(&value, bytes + at + 8, sizeof value);
    if (bytes[at + 1] == KIND_REGISTERS && value > needs->registers) needs->registers = value;
    if (bytes[at + 1] == KIND_FRAME_SIZE && value > needs->stack_bytes) needs->stack_bytes = value;
  }
}

hd_cubin_needs hd_cubin_read(const void *code, size_t size) {
  const unsigned char *bytes = code;
  hd_cubin_needs needs = {0};
  Elf64_Ehdr header;
  if (size < sizeof header || memcmp(bytes, ELFMAG, SELFMAG) != 0) return needs;
  memcpy(&header, bytes, sizeof header);
  if (header.e_machine != EM_CUDA || !fits(header.e_shoff, header.e_shnum * sizeof(Elf64_Shdr), size))
    return needs;
  for (size_t i = 0; i < header.e_shnum; i++) {
    Elf64_Shdr section;
    memcpy(&section, bytes + header.e_shoff + i * sizeof section, sizeof section);
    if (section.sh_type == SECTION_INFO && fits(section.sh_offset, section.sh_size, size))
      read_attributes(bytes + section.sh_offset, section.sh_size, &needs);
  }
  return needs;
}
