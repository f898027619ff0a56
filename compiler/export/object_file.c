// A bundle as one constant of a relocatable ELF object. Linked in, it is mapped with the program, and
// libheddle-runtime loads it from there: every target, shape and thread count works as it does from a file.
#include "compiler/export/writers.h"

#include "compiler/export/interface.h"
#include "runtime/live.h"
#include "runtime/system.h"

#include <elf.h>
#include <inttypes.h>
#include <string.h>

// ---- The object ----

// That of its CPU code, or else the host's.
static uint16_t machine_of(const hd_export_contents *contents) {
  const char *arch = NULL;
  HD_EACH (variant, contents->variants) {
    const hd_target *target = &(*variant)->plan->target;
    if (target->api != HD_CPU) continue;
    if (arch && strcmp(arch, target->arch) != 0)
      hd_raise(contents->cx, HD_INVALID,
               "an object file is for one architecture, and the targets are for %s and %s", arch,
               target->arch);
    arch = target->arch;
  }
#ifdef __aarch64__
  if (!arch) arch = "aarch64";
#endif
  return arch && strcmp(arch, "aarch64") == 0 ? EM_AARCH64 : EM_X86_64;
}

// The bundle comes last, after the header, the tables and the names.
static void write_elf(const hd_export_contents *contents, const char *symbol, uint64_t size,
                      hd_new_file *object) {
  // An empty note tells the linker that the stack need not be executable.
  enum { NAMES = 1, SYMBOLS, DATA, STACK_NOTE, SECTION_COUNT };
  const char *const names[] = {"", ".strtab", ".symtab", ".rodata.heddle", ".note.GNU-stack", symbol};
  typedef struct {
    Elf64_Ehdr head;
    Elf64_Shdr sections[SECTION_COUNT];
    Elf64_Sym symbols[2];
    char names[];
  } tables;
  uint32_t name_at[HD_COUNT(names) + 1] = {0};
  for (int at = 0; at < HD_COUNT(names); at++)
    name_at[at + 1] = name_at[at] + (uint32_t)strlen(names[at]) + 1;
  uint64_t start = hd_round_up(sizeof(tables) + name_at[HD_COUNT(names)], HD_PLAN_ALIGNMENT);
  tables *t = hd_alloc(contents->cx, start, 1);
  for (int at = 0; at < HD_COUNT(names); at++)
    memcpy(t->names + name_at[at], names[at], strlen(names[at]) + 1);

  t->head = (Elf64_Ehdr){.e_ident = {ELFMAG0, ELFMAG1, ELFMAG2, ELFMAG3, ELFCLASS64, ELFDATA2LSB, EV_CURRENT},
                         .e_type = ET_REL,
                         .e_machine = machine_of(contents),
                         .e_version = EV_CURRENT,
                         .e_shoff = offsetof(tables, sections),
                         .e_ehsize = sizeof(Elf64_Ehdr),
                         .e_shentsize = sizeof(Elf64_Shdr),
                         .e_shnum = SECTION_COUNT,
                         .e_shstrndx = NAMES};
  t->sections[NAMES] = (Elf64_Shdr){.sh_type = SHT_STRTAB,
                                    .sh_offset = offsetof(tables, names),
                                    .sh_size = name_at[HD_COUNT(names)],
                                    .sh_addralign = 1};
  t->sections[SYMBOLS] = (Elf64_Shdr){.sh_type = SHT_SYMTAB,
                                      .sh_offset = offsetof(tables, symbols),
                                      .sh_size = sizeof t->symbols,
                                      .sh_link = NAMES,
                                      .sh_info = 1,
                                      .sh_addralign = 8,
                                      .sh_entsize = sizeof(Elf64_Sym)};
  t->sections[DATA] = (Elf64_Shdr){.sh_type = SHT_PROGBITS,
                                   .sh_flags = SHF_ALLOC,
                                   .sh_offset = start,
                                   .sh_size = size,
                                   .sh_addralign = HD_PLAN_ALIGNMENT};
  t->sections[STACK_NOTE] = (Elf64_Shdr){.sh_type = SHT_PROGBITS, .sh_offset = start, .sh_addralign = 1};
  for (int at = 0; at < SECTION_COUNT; at++) t->sections[at].sh_name = name_at[at];
  t->symbols[1] = (Elf64_Sym){.st_name = name_at[SECTION_COUNT],
                              .st_info = ELF64_ST_INFO(STB_GLOBAL, STT_OBJECT),
                              .st_shndx = DATA,
                              .st_size = size};
  hd_new_file_add(object, t, start);
  hd_write_bundle(contents, object);
}

// ---- The header ----

static const char *initialiser_of(hd_context *cx, const hd_parameter *parameter, bool is_input) {
  const hd_plan_tensor *tensor = parameter->tensor;
  const char *memory = hd_format(cx, "%s, %" PRIu64, parameter->name, hd_plan_tensor_bytes(tensor));
  if (!is_input) return hd_format(cx, "{%s}", memory);
  hd_text dims = {.cx = cx};
  for (int axis = 0; axis < tensor->shape.rank; axis++)
    hd_text_item(&dims, hd_format(cx, "%" PRId64, tensor->shape.dims[axis]));
  return hd_format(cx, "{HD_%s, {%d, {%s}}, %s}", hd_in_capitals(cx, hd_dtype_name(tensor->type)),
                   tensor->shape.rank, dims.length ? hd_text_string(&dims) : "0", memory);
}

static void add_run(hd_text *text, const char *name, const hd_plan *plan) {
  hd_context *cx = text->cx;
  const hd_parameter *parameters = hd_parameters_of(cx, plan);
  hd_text declarations = {.cx = cx}, inputs = {.cx = cx}, outputs = {.cx = cx};
  bool is_dynamic = hd_plan_has_counts(plan);
  for (uint32_t at = 0; at < plan->input_count + plan->output_count; at++) {
    bool is_input = at < plan->input_count;
    if (!is_input && is_dynamic) {
      hd_text_item(&outputs, "{NULL, 0}");
      continue;
    }
    hd_describe_parameter(text, name, &parameters[at]);
    hd_text_add(&declarations, ", %s", parameters[at].declaration);
    hd_text_item(is_input ? &inputs : &outputs, initialiser_of(cx, &parameters[at], is_input));
  }
  if (is_dynamic) {
    hd_text_add(text, "\n// Its outputs' sizes depend on data. After a run, hd_program_result(*out_program, "
                      "index) gives each.");
    hd_text_add(&declarations, ", hd_program **out_program");
  }
  hd_text_add(text,
              "\n// Runs it at the shapes above. For any others that it was exported for, use net->context.\n"
              "static inline hd_status %s_run(%s_net *net%s) {\n",
              name, name, hd_text_string(&declarations));
  hd_text_add(
      text, inputs.length ? "  const hd_tensor inputs[] = {%s};\n" : "  const hd_tensor *inputs = NULL;%s\n",
      hd_text_string(&inputs));
  hd_text_add(text,
              outputs.length ? "  const hd_buffer outputs[] = {%s};\n"
                             : "  const hd_buffer *outputs = NULL;%s\n",
              hd_text_string(&outputs));
  hd_text_add(text,
              "  hd_program *program;\n"
              "  hd_status status = hd_bundle_context_program(net->context, inputs, %u, &program);\n"
              "%s"
              "  return status ? status : hd_program_run(program, inputs, %u, outputs, %u);\n"
              "}\n",
              plan->input_count, is_dynamic ? "  *out_program = program;\n" : "", plan->input_count,
              plan->output_count);
}

void hd_write_object(const hd_export_contents *contents, const char *name, hd_new_file *object,
                     hd_new_file *header) {
  hd_context *cx = contents->cx;
  uint64_t size = hd_bundle_file_size(contents);
  write_elf(contents, hd_format(cx, "%s_bundle", name), size, object);

  hd_text text = {.cx = cx};
  hd_begin_header(&text, name, "Link its object file and libheddle-runtime.",
                  "#include <heddle/runtime.h>\n");
  hd_text_add(
      &text,
      "extern const unsigned char %s_bundle[%" PRIu64 "];\n\n"
      "// One thread uses it at a time. Any number may be open, and on the CPU they share the weights.\n"
      "typedef struct {\n"
      "  hd_bundle *bundle;\n"
      "  hd_bundle_context *context;\n"
      "} %s_net;\n\n",
      name, size, name);
  hd_text_add(&text,
              "// `options` may be NULL. Close it whether or not this succeeds.\n"
              "static inline hd_status %s_open(%s_net *net, const hd_bundle_options *options) {\n"
              "  net->context = NULL;\n"
              "  hd_status status = hd_bundle_open_memory(%s_bundle, sizeof %s_bundle, &net->bundle);\n"
              "  return status ? status : hd_bundle_context_create(net->bundle, options, &net->context);\n"
              "}\n\n",
              name, name, name, name);
  hd_text_add(&text,
              "static inline void %s_close(%s_net *net) {\n"
              "  hd_bundle_context_destroy(net->context);\n"
              "  hd_bundle_close(net->bundle);\n"
              "}\n\n",
              name, name);
  add_run(&text, name, contents->variants.items[0]->plan);
  hd_end_header(&text);
  hd_new_file_add_text(header, hd_text_string(&text));
}
