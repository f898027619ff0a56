// Dot products as LLVM IR. Each lane has a word of steps from each factor, and one sum.
#include <string.h>

#include "compiler/codegen/llvm_emitter.h"

typedef struct {
  const char *intrinsic, *function;
  int lanes;
  bool takes_sums; // as its first operand; else it gives the products' sums alone
} spelling;

// Each intrinsic's narrowest form comes first.
static const spelling spellings[] = {
    {"vpmaddwd", "llvm.x86.avx2.pmadd.wd", 8, false},
    {"vpmaddwd", "llvm.x86.avx512.pmaddw.d.512", 16, false},
    {"vpdpbusd", "llvm.x86.avx512.vpdpbusd.256", 8, true},
    {"vpdpbusd", "llvm.x86.avx512.vpdpbusd.512", 16, true},
};

// The narrowest form that holds all lanes, or else the widest that the processor has.
static const spelling *choose_spelling(hd_llvm_emitter *e, const char *intrinsic) {
  const spelling *chosen = NULL;
  for (const spelling *each = spellings; each < spellings + HD_COUNT(spellings); each++)
    if (strcmp(each->intrinsic, intrinsic) == 0 &&
        each->lanes * HD_REGISTER_BYTES <= e->target->vector_bytes && (!chosen || chosen->lanes < e->lanes))
      chosen = each;
  HD_ASSERT(e->cx, chosen);
  return chosen;
}

// `lanes` elements of `vector` from `first` on. Places outside it repeat its first element.
static LLVMValueRef slice(hd_llvm_emitter *e, LLVMValueRef vector, int first, int lanes) {
  LLVMValueRef *picks = HD_ARRAY(e->cx, LLVMValueRef, lanes);
  for (int i = 0, at = first; i < lanes; i++, at++)
    picks[i] = hd_llvm_integer(e, 32, at >= 0 && at < hd_llvm_lanes(e, vector) ? at : 0);
  return e->llvm->BuildShuffleVector(e->builder, vector, vector, e->llvm->ConstVector(picks, (unsigned)lanes),
                                     "");
}

// `whole`, with `part` in place of its elements from `first` on.
static LLVMValueRef replace(hd_llvm_emitter *e, LLVMValueRef whole, int first, LLVMValueRef part) {
  int lanes = hd_llvm_lanes(e, whole), end = first + hd_llvm_lanes(e, part);
  LLVMValueRef *picks = HD_ARRAY(e->cx, LLVMValueRef, lanes);
  for (int i = 0; i < lanes; i++) picks[i] = hd_llvm_integer(e, 32, i >= first && i < end ? lanes + i : i);
  return e->llvm->BuildShuffleVector(e->builder, whole, slice(e, part, -first, lanes),
                                     e->llvm->ConstVector(picks, (unsigned)lanes), "");
}

// `values` are the sums, a and b, each as wide as the instruction.
static LLVMValueRef call(hd_llvm_emitter *e, const spelling *form, LLVMValueRef *values) {
  LLVMValueRef function = hd_llvm_intrinsic(e, form->function, NULL, 0), *args = values + !form->takes_sums;
  int count = form->takes_sums ? 3 : 2;
  // The versions of LLVM differ on whether such operands are words or their elements.
  for (int i = 0; i < count; i++)
    args[i] = e->llvm->BuildCast(e->builder, LLVMBitCast, args[i],
                                 e->llvm->TypeOf(e->llvm->GetParam(function, (unsigned)i)), "");
  LLVMValueRef result = hd_llvm_call(e, function, args, count);
  return form->takes_sums ? result : hd_llvm_binary(e, LLVMAdd, values[0], result);
}

void hd_llvm_emit_instruction(hd_llvm_emitter *e, const hd_instruction *instruction) {
  HD_ASSERT(e->cx, instruction->product && instruction->product->intrinsic->scope == HD_LANE);
  const spelling *form = choose_spelling(e, instruction->product->intrinsic->name);
  int lanes = e->lanes ? e->lanes : 1;
  hd_expr sum = instruction->operands.items[0].element;
  LLVMValueRef parts[HD_PRODUCT_PARTS];
  for (int part = 0; part < HD_PRODUCT_PARTS; part++) {
    hd_word word = part == HD_SUMS ? (hd_word){sum, NULL} : hd_word_of(e->cx, e->target, instruction, part);
    if (word.source)
      hd_map_put(e->cx, &e->addresses, word.value->buffer, hd_map_get(&e->addresses, word.source));
    parts[part] = hd_llvm_splat(e, hd_llvm_emit_expr(e, word.value)->ref, lanes);
  }
  LLVMValueRef result = parts[HD_SUMS];
  for (int first = 0; first < lanes; first += form->lanes) {
    LLVMValueRef slices[HD_PRODUCT_PARTS];
    for (int part = 0; part < HD_PRODUCT_PARTS; part++)
      slices[part] = slice(e, parts[part], first, form->lanes);
    result = replace(e, result, first, call(e, form, slices));
  }
  if (!e->lanes) result = e->llvm->BuildExtractElement(e->builder, result, hd_llvm_integer(e, 32, 0), "");
  hd_llvm_store_value(e, &(hd_store){sum->buffer, sum->args[0], .predicate = sum->args[1]}, result);
}
