#include "compiler/export/interface.h"

#include "compiler/base/map.h"

#include <inttypes.h>
#include <string.h>

enum { LONGEST_NAME = 40, LONGEST_COMMENT = 200 };

// A backslash, or its trigraph, would carry the comment over to the next line.
const char *hd_as_comment(hd_context *cx, const char *text) {
  char *comment = hd_format(cx, "%.*s", LONGEST_COMMENT, text);
  for (char *c = comment; *c; c++)
    if ((unsigned char)*c < ' ' || (unsigned char)*c > '~' || *c == '\\' || *c == '?') *c = '_';
  return comment;
}

hd_parameter *hd_parameters_of(hd_context *cx, const hd_plan *plan) {
  static const char *const types[HD_DTYPE_COUNT] = {
      [HD_F32] = "float",   [HD_F16] = "uint16_t", [HD_BF16] = "uint16_t", [HD_F64] = "double",
      [HD_I8] = "int8_t",   [HD_I16] = "int16_t",  [HD_I32] = "int32_t",   [HD_I64] = "int64_t",
      [HD_U8] = "uint8_t",  [HD_U16] = "uint16_t", [HD_U32] = "uint32_t",  [HD_U64] = "uint64_t",
      [HD_BOOL] = "uint8_t"};
  uint32_t count = plan->input_count + plan->output_count;
  hd_parameter *parameters = HD_ARRAY(cx, hd_parameter, count);
  hd_map taken = {.by_text = true};
  for (uint32_t at = 0; at < count; at++) {
    bool is_input = at < plan->input_count;
    const hd_plan_tensor *tensor = is_input ? &plan->inputs[at] : &plan->outputs[at - plan->input_count];
    const char *stem =
        hd_format(cx, "%s_%.*s", is_input ? "in" : "out", LONGEST_NAME, hd_as_identifier(cx, tensor->name));
    const char *name = stem;
    for (int copy = 2; hd_map_get(&taken, hd_in_capitals(cx, name)); copy++)
      name = hd_format(cx, "%s_%d", stem, copy);
    hd_map_put(cx, &taken, hd_in_capitals(cx, name), name);
    parameters[at] = (hd_parameter){
        tensor, name, hd_format(cx, "%s%s *%s", is_input ? "const " : "", types[tensor->type], name)};
  }
  return parameters;
}

void hd_begin_header(hd_text *text, const char *name, const char *about, const char *includes) {
  const char *guard = hd_format(text->cx, "HEDDLE_EXPORTED_%s_H", name);
  hd_text_add(text, "// The network \"%s\", exported by Heddle %s. %s\n#ifndef %s\n#define %s\n\n%s\n", name,
              hd_version(), about, guard, guard, includes);
  hd_text_add(text, "#ifdef __cplusplus\nextern \"C\" {\n#endif\n\n");
}

void hd_end_header(hd_text *text) {
  hd_text_add(text, "\n#ifdef __cplusplus\n}\n#endif\n\n#endif\n");
}

void hd_describe_parameter(hd_text *text, const char *name, const hd_parameter *parameter) {
  hd_context *cx = text->cx;
  const hd_plan_tensor *tensor = parameter->tensor;
  hd_text_line(text, "// \"%s\": %s%s", hd_as_comment(cx, tensor->name), hd_dtype_name(tensor->type),
               hd_format_list(cx, tensor->shape.dims, tensor->shape.rank));
  hd_text_line(text, "#define %s_%s_ELEMENTS %" PRId64, hd_in_capitals(cx, name),
               hd_in_capitals(cx, parameter->name), hd_shape_elements(&tensor->shape));
}
