// The object's sections go into one mapping, followed by a slot for each symbol: a jump, and the address that
// it goes to. The jump brings an import within reach of a short call, and the address is the symbol's entry
// in the global offset table. The mapping is writable while it is filled, and executable only afterwards.
#include "runtime/object.h"

#include "runtime/system.h"

#include <elf.h>
#include <errno.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

enum { MAX_ALIGNMENT = 4096 };
static const uint64_t not_loaded = UINT64_MAX;

typedef struct {
  uint32_t jump[2];
  uint64_t address;
} slot;

struct hd_object {
  const char *file;
  size_t file_size;
  const Elf64_Shdr *sections;
  const Elf64_Sym *symbols;
  const char *names;
  size_t section_count, symbol_count, names_size;
  char *memory;
  uint64_t memory_size;
  slot *slots;
  uint64_t offsets[]; // of each section in memory, or not_loaded
};

typedef void any_function(void);
// clang-format off
#define IMPORT(name) {#name, (any_function *)(name)}
#define IMPORT_MATH(name) IMPORT(name), IMPORT(name##f)
static const struct {
  const char *name;
  any_function *address;
} imports[] = {
    IMPORT(memcpy),    IMPORT(memset),     IMPORT(memmove),   IMPORT_MATH(exp),  IMPORT_MATH(log),
    IMPORT_MATH(pow),  IMPORT_MATH(tanh),  IMPORT_MATH(erf),  IMPORT_MATH(sin),  IMPORT_MATH(cos),
    IMPORT_MATH(tan),  IMPORT_MATH(asin),  IMPORT_MATH(acos), IMPORT_MATH(atan), IMPORT_MATH(fmod),
    IMPORT_MATH(ceil), IMPORT_MATH(floor), IMPORT_MATH(rint), IMPORT_MATH(fma),  IMPORT_MATH(nearbyint),
    IMPORT_MATH(erfc), IMPORT_MATH(expm1), IMPORT_MATH(log1p),
    // Not every C library has roundeven, and kernels always run in the mode where these equal it.
    {"roundeven", (any_function *)nearbyint}, {"roundevenf", (any_function *)nearbyintf},
};
// clang-format on

static hd_status malformed(const char *part) {
  return hd_status_make(HD_INVALID, "a kernel's object code is malformed: %s", part);
}

// ---- Relocations ----

// With S the symbol plus addend, P the place, and G the symbol's table entry:
typedef enum {
  ABSOLUTE,       // S
  RELATIVE,       // S - P
  ENTRY_RELATIVE, // G + addend - P
  PAGE,           // page(S) - page(P)
  ENTRY_PAGE,     // page(G) - page(P)
  IN_PAGE,        // S - page(S)
  ENTRY_IN_PAGE,  // G - page(G)
} formula;

// The value, less its low `shift` bits, goes into `width` bits of the place, from bit `position`.
typedef struct {
  uint32_t type;
  formula formula;
  int shift, position, width;
} relocation_kind;

// AArch64's adr and adrp keep their two lowest bits apart from the rest.
enum { SPLIT_WIDTH = 21 };

#if defined(__x86_64__)
enum { MACHINE = EM_X86_64 };
static const slot empty_slot = {{0x000225FF, 0xCCCC0000}, 0}; // jmp *2(%rip)
static const relocation_kind kinds[] = {
    {R_X86_64_64, ABSOLUTE, 0, 0, 64},
    {R_X86_64_PC64, RELATIVE, 0, 0, 64},
    {R_X86_64_PC32, RELATIVE, 0, 0, 32},
    {R_X86_64_PLT32, RELATIVE, 0, 0, 32},
    {R_X86_64_GOTPCREL, ENTRY_RELATIVE, 0, 0, 32},
    {R_X86_64_GOTPCRELX, ENTRY_RELATIVE, 0, 0, 32},
    {R_X86_64_REX_GOTPCRELX, ENTRY_RELATIVE, 0, 0, 32},
};
#else
enum { MACHINE = EM_AARCH64 };
static const slot empty_slot = {{0x58000050, 0xD61F0200}, 0}; // ldr x16, .+8; br x16
static const relocation_kind kinds[] = {
    {R_AARCH64_ABS64, ABSOLUTE, 0, 0, 64},
    {R_AARCH64_PREL64, RELATIVE, 0, 0, 64},
    {R_AARCH64_PREL32, RELATIVE, 0, 0, 32},
    {R_AARCH64_CALL26, RELATIVE, 2, 0, 26},
    {R_AARCH64_JUMP26, RELATIVE, 2, 0, 26},
    {R_AARCH64_LD_PREL_LO19, RELATIVE, 2, 5, 19},
    {R_AARCH64_ADR_PREL_LO21, RELATIVE, 0, 5, SPLIT_WIDTH},
    {R_AARCH64_ADR_PREL_PG_HI21, PAGE, 12, 5, SPLIT_WIDTH},
    {R_AARCH64_ADR_GOT_PAGE, ENTRY_PAGE, 12, 5, SPLIT_WIDTH},
    {R_AARCH64_LD64_GOT_LO12_NC, ENTRY_IN_PAGE, 3, 10, 12},
    {R_AARCH64_ADD_ABS_LO12_NC, IN_PAGE, 0, 10, 12},
    {R_AARCH64_LDST8_ABS_LO12_NC, IN_PAGE, 0, 10, 12},
    {R_AARCH64_LDST16_ABS_LO12_NC, IN_PAGE, 1, 10, 12},
    {R_AARCH64_LDST32_ABS_LO12_NC, IN_PAGE, 2, 10, 12},
    {R_AARCH64_LDST64_ABS_LO12_NC, IN_PAGE, 3, 10, 12},
    {R_AARCH64_LDST128_ABS_LO12_NC, IN_PAGE, 4, 10, 12},
};
#endif

static uint64_t evaluate(const hd_object *object, formula formula, const Elf64_Rela *relocation,
                         uint64_t place) {
  const uint64_t in_page = 0xFFF, addend = (uint64_t)relocation->r_addend;
  size_t index = ELF64_R_SYM(relocation->r_info);
  const slot *slot = &object->slots[index];
  uint64_t symbol = (object->symbols[index].st_shndx == SHN_UNDEF ? (uintptr_t)slot : slot->address) + addend;
  uint64_t entry = (uintptr_t)&slot->address;
  switch (formula) {
  case ABSOLUTE: return symbol;
  case RELATIVE: return symbol - place;
  case ENTRY_RELATIVE: return entry + addend - place;
  case PAGE: return (symbol & ~in_page) - (place & ~in_page);
  case ENTRY_PAGE: return (entry & ~in_page) - (place & ~in_page);
  case IN_PAGE: return symbol & in_page;
  case ENTRY_IN_PAGE: return entry & in_page;
  }
  return 0;
}

static hd_status patch(char *place, const relocation_kind *kind, uint64_t value) {
  if (kind->width == 64) {
    memcpy(place, &value, sizeof value);
    return NULL;
  }
  int64_t field = (int64_t)value >> kind->shift, half = (int64_t)1 << (kind->width - 1);
  if (kind->formula != IN_PAGE && kind->formula != ENTRY_IN_PAGE && (field < -half || field >= half))
    return malformed("a reference is out of reach");
  uint32_t word, mask = (uint32_t)(2 * half - 1), bits = (uint32_t)field & mask;
  memcpy(&word, place, sizeof word);
  if (kind->width == SPLIT_WIDTH) {
    word = (word & ~(3u << 29)) | (bits & 3) << 29;
    bits >>= 2;
    mask >>= 2;
  }
  word = (word & ~(mask << kind->position)) | bits << kind->position;
  memcpy(place, &word, sizeof word);
  return NULL;
}

static hd_status relocate(const hd_object *object, size_t section, const Elf64_Rela *relocation) {
  uint32_t type = ELF64_R_TYPE(relocation->r_info);
  const relocation_kind *kind = kinds, *end = kinds + sizeof kinds / sizeof *kinds;
  while (kind < end && kind->type != type) kind++;
  if (kind == end)
    return hd_status_make(HD_UNSUPPORTED, "a kernel has a relocation of unknown type %u", type);
  uint64_t size = object->sections[section].sh_size, symbol = ELF64_R_SYM(relocation->r_info);
  if (relocation->r_offset > size || size - relocation->r_offset < (kind->width == 64 ? 8u : 4u))
    return malformed("a relocation lies outside its section");
  if (symbol >= object->symbol_count || !object->slots[symbol].address)
    return malformed("a relocation names no symbol");
  char *place = object->memory + object->offsets[section] + relocation->r_offset;
  return patch(place, kind, evaluate(object, kind->formula, relocation, (uintptr_t)place));
}

// ---- Sections and symbols ----

// NULL unless these bytes lie in the file.
static const void *find_bytes(const hd_object *object, uint64_t offset, uint64_t size, size_t alignment) {
  bool fits = offset <= object->file_size && size <= object->file_size - offset && offset % alignment == 0;
  return fits ? object->file + offset : NULL;
}

static hd_status read_symbols(hd_object *object) {
  for (size_t at = 0; at < object->section_count; at++) {
    const Elf64_Shdr *table = &object->sections[at];
    if (table->sh_type != SHT_SYMTAB || table->sh_link >= object->section_count) continue;
    const Elf64_Shdr *names = &object->sections[table->sh_link];
    object->symbols = find_bytes(object, table->sh_offset, table->sh_size, 8);
    object->symbol_count = table->sh_size / sizeof(Elf64_Sym);
    object->names = find_bytes(object, names->sh_offset, names->sh_size, 1);
    object->names_size = names->sh_size;
    if (object->symbols && object->names && names->sh_size && !object->names[names->sh_size - 1]) return NULL;
  }
  return malformed("it has no symbol table");
}

static hd_status place_sections(hd_object *object) {
  uint64_t size = 0;
  for (size_t at = 0; at < object->section_count; at++) {
    const Elf64_Shdr *section = &object->sections[at];
    object->offsets[at] = not_loaded;
    if (!(section->sh_flags & SHF_ALLOC)) continue;
    if (section->sh_size && (section->sh_type == SHT_NOBITS || section->sh_flags & SHF_WRITE))
      return hd_status_make(HD_UNSUPPORTED, "a kernel's object code has writable data");
    if (!find_bytes(object, section->sh_offset, section->sh_size, 1) || section->sh_addralign > MAX_ALIGNMENT)
      return malformed("a section is misplaced");
    object->offsets[at] = hd_round_up(size, section->sh_addralign ? section->sh_addralign : 1);
    size = object->offsets[at] + section->sh_size;
  }
  size = hd_round_up(size, sizeof(slot));
  object->memory_size = size + object->symbol_count * sizeof(slot);
  void *memory;
  HD_TRY(hd_pages_map(object->memory_size, "a kernel's code", &memory));
  object->memory = memory;
  object->slots = (slot *)(object->memory + size);
  for (size_t at = 0; at < object->section_count; at++)
    if (object->offsets[at] != not_loaded)
      memcpy(object->memory + object->offsets[at], object->file + object->sections[at].sh_offset,
             object->sections[at].sh_size);
  return NULL;
}

static hd_status import(const char *name, uint64_t *out_address) {
  for (size_t at = 0; at < sizeof imports / sizeof *imports; at++) {
    if (strcmp(name, imports[at].name) != 0) continue;
    *out_address = (uintptr_t)imports[at].address;
    return NULL;
  }
  if (strcmp(name, "_GLOBAL_OFFSET_TABLE_") == 0) return NULL; // assemblers declare it, and nothing uses it
  return hd_status_make(HD_UNSUPPORTED, "a kernel calls '%s', which the runtime does not provide", name);
}

// A symbol that is not in memory keeps the address 0.
static hd_status fill_slots(hd_object *object) {
  for (size_t at = 1; at < object->symbol_count; at++) {
    const Elf64_Sym *symbol = &object->symbols[at];
    size_t section = symbol->st_shndx;
    object->slots[at] = empty_slot;
    if (symbol->st_name >= object->names_size) return malformed("a symbol has no name");
    if (section == SHN_UNDEF) {
      HD_TRY(import(object->names + symbol->st_name, &object->slots[at].address));
    } else if (section < object->section_count && object->offsets[section] != not_loaded) {
      if (symbol->st_value > object->sections[section].sh_size)
        return malformed("a symbol lies outside its section");
      object->slots[at].address = (uintptr_t)(object->memory + object->offsets[section] + symbol->st_value);
    }
  }
  return NULL;
}

static hd_status relocate_sections(const hd_object *object) {
  for (size_t at = 0; at < object->section_count; at++) {
    const Elf64_Shdr *table = &object->sections[at];
    if (table->sh_type != SHT_RELA) continue;
    const Elf64_Rela *relocations = find_bytes(object, table->sh_offset, table->sh_size, 8);
    if (!relocations || table->sh_info >= object->section_count)
      return malformed("relocations are misplaced");
    if (object->offsets[table->sh_info] == not_loaded) continue;
    for (size_t item = 0; item < table->sh_size / sizeof *relocations; item++)
      HD_TRY(relocate(object, table->sh_info, &relocations[item]));
  }
  return NULL;
}

static hd_status load(hd_object *object, const Elf64_Ehdr *head) {
  object->sections = find_bytes(object, head->e_shoff, object->section_count * sizeof(Elf64_Shdr), 8);
  if (!object->sections) return malformed("its section table is misplaced");
  HD_TRY(read_symbols(object));
  HD_TRY(place_sections(object));
  HD_TRY(fill_slots(object));
  HD_TRY(relocate_sections(object));
  __builtin___clear_cache(object->memory, object->memory + object->memory_size);
  if (mprotect(object->memory, object->memory_size, PROT_READ | PROT_EXEC) == 0) return NULL;
  return hd_status_make(HD_UNAVAILABLE, "the system does not let generated code run: %s", strerror(errno));
}

hd_status hd_object_load(const void *bytes, size_t size, hd_object **out_object) {
  const Elf64_Ehdr *head = bytes;
  if (size < sizeof *head || memcmp(head->e_ident, ELFMAG, SELFMAG) != 0 ||
      head->e_ident[EI_CLASS] != ELFCLASS64 || head->e_type != ET_REL || head->e_machine != MACHINE)
    return malformed("it is not a relocatable ELF object for this processor");
  hd_object *object = calloc(1, sizeof *object + head->e_shnum * sizeof *object->offsets);
  if (!object) return hd_out_of_memory();
  object->file = bytes;
  object->file_size = size;
  object->section_count = head->e_shnum;
  hd_status status = load(object, head);
  if (status)
    hd_object_destroy(object);
  else
    *out_object = object;
  return status;
}

void hd_object_destroy(hd_object *object) {
  if (object) hd_pages_unmap(object->memory, object->memory_size);
  free(object);
}

hd_cpu_kernel *hd_object_find(const hd_object *object, const char *name) {
  for (size_t at = 1; at < object->symbol_count; at++) {
    const Elf64_Sym *symbol = &object->symbols[at];
    if (ELF64_ST_TYPE(symbol->st_info) == STT_FUNC && symbol->st_shndx != SHN_UNDEF &&
        strcmp(object->names + symbol->st_name, name) == 0)
      return (hd_cpu_kernel *)(uintptr_t)object->slots[at].address;
  }
  return NULL;
}
