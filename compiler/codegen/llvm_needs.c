#include "compiler/codegen/llvm_needs.h"

#include <ctype.h>
#include <elf.h>
#include <stdlib.h>
#include <string.h>

#include "compiler/codegen/llvm_library.h"

typedef struct {
  uint64_t registers;      // a bit for each
  int64_t frame, red_zone; // above the stack pointer, and below it
} tally;

static void count_register(tally *t, const char *number) {
  t->registers |= UINT64_C(1) << (strtoul(number, NULL, 10) & 63);
}

// "subq $72, %rsp", "vmovaps %zmm3, -64(%rsp)"
static void read_x86(tally *t, const char *text) {
  for (const char *at = strchr(text, '%'); at; at = strchr(at + 1, '%'))
    if (at[1] && strncmp(at + 2, "mm", 2) == 0) count_register(t, at + 4);
  const char *subtraction = strstr(text, "subq\t$"), *slot = strstr(text, "(%rsp)");
  if (subtraction && strstr(text, ", %rsp")) t->frame += strtol(strchr(text, '$') + 1, NULL, 0);
  if (!slot) return;
  while (slot > text && isdigit(slot[-1])) slot--;
  int64_t offset = strtol(slot, NULL, 10);
  if (slot > text && slot[-1] == '-' && offset > t->red_zone) t->red_zone = offset;
}

// "sub sp, sp, #1, lsl #12", "fmla v3.4s, v0.4s, v1.s[0]", "ldr q2, [x0]"
static void read_aarch64(tally *t, const char *text) {
  for (const char *at = text + 1; *at; at++)
    if ((*at == 'v' || *at == 'q') && !isalnum(at[-1]) && isdigit(at[1])) count_register(t, at + 1);
  if (strstr(text, "sub\tsp, sp, #"))
    t->frame += strtol(strchr(text, '#') + 1, NULL, 0) << (strstr(text, "lsl #12") ? 12 : 0);
}

static bool fits(uint64_t offset, uint64_t length, size_t size) {
  return offset <= size && length <= size - offset;
}

bool hd_object_needs_read(const void *code, size_t size, hd_object_needs *out_needs) {
  uint8_t *bytes = (uint8_t *)code;
  Elf64_Ehdr header;
  if (size < sizeof header || memcmp(bytes, ELFMAG, SELFMAG) != 0) return false;
  memcpy(&header, bytes, sizeof header);
  bool is_x86 = header.e_machine == EM_X86_64;
  if ((!is_x86 && header.e_machine != EM_AARCH64) ||
      !fits(header.e_shoff, header.e_shnum * sizeof(Elf64_Shdr), size))
    return false;
  const hd_llvm *llvm;
  hd_status absence = hd_llvm_load(&llvm);
  LLVMDisasmContextRef reader =
      absence ? NULL : llvm->CreateDisasm(is_x86 ? "x86_64-linux" : "aarch64-linux", NULL, 0, NULL, NULL);
  hd_status_free(absence);
  if (!reader) return false;

  tally t = {0};
  for (size_t i = 0; i < header.e_shnum; i++) {
    Elf64_Shdr section;
    memcpy(&section, bytes + header.e_shoff + i * sizeof section, sizeof section);
    if (!(section.sh_flags & SHF_EXECINSTR) || !fits(section.sh_offset, section.sh_size, size)) continue;
    for (size_t at = 0, length; at < section.sh_size; at += length ? length : is_x86 ? 1 : 4) {
      char text[256];
      length = llvm->DisasmInstruction(reader, bytes + section.sh_offset + at, section.sh_size - at, at, text,
                                       sizeof text);
      if (length && *text) (is_x86 ? read_x86 : read_aarch64)(&t, text);
    }
  }
  llvm->DisasmDispose(reader);
  *out_needs = (hd_object_needs){__builtin_popcountll(t.registers), t.frame + t.red_zone};
  return true;
}
